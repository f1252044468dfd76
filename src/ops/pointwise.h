// Applies an activation, or another function of one number, to every element.
#pragma once

#include "backends/pointwise.h"
#include "core/tensor.h"

namespace onecu {

Tensor pointwise(const Tensor& x, const Pointwise& function);

// `x` is the forward pass's input.
Tensor pointwise_backward(const Tensor& x, const Pointwise& function, const Tensor& dy);

}  // namespace onecu
