// Joining two matrices side by side, and taking them apart again, which is its backward pass.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace onecu {

// From [rows, a] and [rows, b] to [rows, a + b].
Tensor cat_columns(const Tensor& left, const Tensor& right);

// A copy of `count` columns of `x`, from `first` on.
Tensor take_columns(const Tensor& x, int64_t first, int64_t count);

}  // namespace onecu
