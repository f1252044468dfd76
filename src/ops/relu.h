#pragma once

#include "core/tensor.h"

namespace onecu {

// A NaN stays one.
Tensor relu(const Tensor& x);
void relu_(const Tensor& x);

}  // namespace onecu
