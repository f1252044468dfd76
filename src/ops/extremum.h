// The greater or the lesser of two tensors, element by element. They broadcast as in NumPy, and a
// NaN wins.
#pragma once

#include "ops/binary.h"

namespace onecu {

Tensor maximum(const Tensor& a, const Tensor& b);
Tensor minimum(const Tensor& a, const Tensor& b);

// Operands that tie get half of the gradient each.
OperandGradients maximum_backward(const Tensor& a, const Tensor& b, const Tensor& dy);
OperandGradients minimum_backward(const Tensor& a, const Tensor& b, const Tensor& dy);

}  // namespace onecu
