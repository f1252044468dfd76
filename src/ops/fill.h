#pragma once

#include "core/tensor.h"

namespace onecu {

void fill(const Tensor& x, float value);

Tensor full(const Shape& shape, float value, Device device);
inline Tensor zeros(const Shape& shape, Device device) { return full(shape, 0.0F, device); }
inline Tensor ones(const Shape& shape, Device device) { return full(shape, 1.0F, device); }

// Ones on the diagonal of each matrix in the last two dimensions.
Tensor identity(const Shape& shape, Device device);

}  // namespace onecu
