// PReLU: x where x is positive, and slope * x elsewhere, with a slope for each channel.
#pragma once

#include "core/tensor.h"

namespace onecu {

// `x` is [rows, channels] and `slopes` is [channels]. A single slope serves an `x` of any shape.
Tensor prelu(const Tensor& x, const Tensor& slopes);

// Writes the slopes' gradient, and returns that of `x`.
Tensor prelu_backward(const Tensor& x, const Tensor& slopes, const Tensor& dy,
                      const Tensor& slope_gradient);

}  // namespace onecu
