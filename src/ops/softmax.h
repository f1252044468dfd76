#pragma once

#include "backends/softmax_row.h"
#include "core/tensor.h"

namespace onecu {

// Over the last dimension.
Tensor softmax(const Tensor& x, SoftmaxOutput output);

// `y` is the forward pass's result.
Tensor softmax_backward(const Tensor& y, const Tensor& dy, SoftmaxOutput output);

}  // namespace onecu
