#pragma once

#include "core/random.h"
#include "core/tensor.h"

namespace onecu {

// Zeroes each element with `probability` and scales the rest to keep the mean. The key alone
// decides which, so the same call on a gradient is the backward pass.
Tensor dropout(const Tensor& x, float probability, RandomKey key);

// Writes what that call multiplies each element by.
void fill_dropout_mask(const Tensor& mask, float probability, RandomKey key);

}  // namespace onecu
