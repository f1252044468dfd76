#pragma once

#include "core/tensor.h"

namespace onecu {

enum class SoftmaxOutput { kProbability, kLog };

// Over the last dimension.
Tensor softmax(const Tensor& x, SoftmaxOutput output);

}  // namespace onecu
