#pragma once

#include "core/tensor.h"

namespace onecu {

// A copy with two dimensions swapped. It is its own backward pass.
Tensor transpose(const Tensor& x, int first_dim = -2, int second_dim = -1);

}  // namespace onecu
