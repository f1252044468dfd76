#pragma once

#include "backends/dropout_mask.h"
#include "core/tensor.h"

namespace onecu {

// Dropout without rescaling, of [rows, columns]. With a probability of 0 it returns `x` itself.
Tensor unscaled_dropout(const Tensor& x, const DropoutMask& dropout);

}  // namespace onecu
