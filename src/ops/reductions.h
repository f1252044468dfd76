// Reductions along one dimension, which the result loses: the sums of ops/sum.h, and maxima. A NaN
// wins a maximum, as in PyTorch.
#pragma once

#include "core/tensor.h"
#include "ops/sum.h"

namespace onecu {

struct MaxResult {
  Tensor values;
  IndexTensor indices;  // The first, on ties.
};

MaxResult max_with_index(const Tensor& x, int dim);
inline Tensor max(const Tensor& x, int dim) { return max_with_index(x, dim).values; }
inline IndexTensor argmax(const Tensor& x, int dim) { return max_with_index(x, dim).indices; }

// The gradient at an input of shape `input`: each argmax gets it all.
Tensor max_backward(const Shape& input, int dim, const IndexTensor& indices, const Tensor& dy);

// Waits for the device.
bool has_nan(const Tensor& x);

}  // namespace onecu
