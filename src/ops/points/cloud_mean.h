// Mean pooling over the points of each cloud, and its backward pass.
#pragma once

#include "core/clouds.h"

namespace onecu {

// Adds to means[c, j] the share of cloud c's mean of channel j that `features` holds. That may be a
// piece of a batch, in which the first and last cloud are partial.
void add_to_cloud_mean(const Tensor& means, const Clouds& features);

// The gradient at the features of `clouds`, [rows, channels].
Tensor cloud_mean_backward(const Clouds& clouds, const Tensor& dy);

}  // namespace onecu
