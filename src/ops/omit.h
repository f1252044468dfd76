#pragma once

#include "backends/omission.h"
#include "core/tensor.h"

namespace onecu {

// Dropout without rescaling, of [rows, columns]. With a probability of 0 it returns `x` itself.
Tensor omit(const Tensor& x, const Omission& omission);

}  // namespace onecu
