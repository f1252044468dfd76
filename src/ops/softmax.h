#pragma once

#include "core/tensor.h"

namespace onecu {

enum class SoftmaxOutput { kProbability, kLog };

// Over the last dimension.
Tensor softmax(const Tensor& x, SoftmaxOutput output);

// `y` is the forward pass's result.
Tensor softmax_backward(const Tensor& y, const Tensor& dy, SoftmaxOutput output);

}  // namespace onecu
