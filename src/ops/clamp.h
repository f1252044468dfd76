#pragma once

#include "core/tensor.h"

namespace onecu {

// max(min(x, upper), lower). A NaN stays one.
Tensor clamp(const Tensor& x, float lower, float upper);

}  // namespace onecu
