#pragma once

#include "backends/dropout_mask.h"
#include "core/tensor.h"

namespace onecu {

// Dropout without rescaling, of [rows, columns]. With a probability of 0 it returns `x` itself.
Tensor omit(const Tensor& x, const DropoutMask& omission);

}  // namespace onecu
