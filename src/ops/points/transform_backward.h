// The backward pass of transform_points. `transforms` is [clouds, k, k].
#pragma once

#include "core/clouds.h"

namespace onecu {

// Calls visit(first cloud, clouds, rows of each) for consecutive clouds of one size, which a single
// batched product can take.
template <class Visit>
void for_each_run_of_one_size(const Clouds& clouds, const Visit& visit) {
  for (int64_t first = 0, end = 0; first < clouds.count(); first = end) {
    while (end < clouds.count() && clouds.size(end) == clouds.size(first)) ++end;
    visit(first, end - first, clouds.size(first));
  }
}

// The gradient at the points, from `dy`, the clouds with the gradient at the result as their
// points.
Tensor transform_backward_points(const Clouds& dy, const Tensor& transforms);

// The gradient at the transforms: the first k rows and columns of each cloud's x' dy.
Tensor transform_backward_transforms(const Clouds& x, const Tensor& dy, int64_t k);

// Each square matrix cut down to `size`, or extended to it with the identity.
Tensor resize_transforms(const Tensor& transforms, int64_t size);

}  // namespace onecu
