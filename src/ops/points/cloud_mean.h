// Mean and sum pooling over the points of each cloud, and their backward passes.
#pragma once

#include "core/clouds.h"

namespace onecu {

// Adds to means[c, j] the share of cloud c's mean of channel j that `features` holds. That may be a
// piece of a batch, in which the first and last cloud are partial.
void add_to_cloud_mean(const Tensor& means, const Clouds& features);

// The gradient at the features of `clouds`, [rows, channels].
Tensor cloud_mean_backward(const Clouds& clouds, const Tensor& dy);

// As add_to_cloud_mean, without the division.
void add_to_cloud_sum(const Tensor& sums, const Clouds& features);

// Repeats each cloud's row for its points. This and the sum are each other's backward pass.
Tensor repeat_for_points(const Clouds& clouds, const Tensor& rows);

}  // namespace onecu
