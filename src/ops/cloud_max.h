#pragma once

#include "core/clouds.h"

namespace onecu {

// Raises maxima[c, j] to the greatest value of channel j in cloud c. A value that is not finite
// makes it NaN.
void raise_to_cloud_max(const Tensor& maxima, const Clouds& features);

// Makes maxima[c, 0] NaN for each cloud that holds a value that is not finite. A ReLU could
// otherwise hide an infinite coordinate.
void mark_clouds_not_finite(const Tensor& maxima, const Clouds& clouds);

}  // namespace onecu
