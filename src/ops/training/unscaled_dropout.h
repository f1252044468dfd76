#pragma once

#include "backends/dropout_mask.h"
#include "core/tensor.h"

namespace onecu {

// Writes 0 where `dropout` drops a value of `keep` [rows, columns], and 1 elsewhere.
void fill_keep_mask(const Tensor& keep, const DropoutMask& dropout);

}  // namespace onecu
