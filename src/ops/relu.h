#pragma once

#include "core/tensor.h"

namespace onecu {

// A NaN stays one.
Tensor relu(const Tensor& x);
void relu_(const Tensor& x);

// `y` is the forward pass's result.
Tensor relu_backward(const Tensor& y, const Tensor& dy);

}  // namespace onecu
