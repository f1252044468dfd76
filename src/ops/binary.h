// Element-wise functions of two tensors, which broadcast as in NumPy. A trailing underscore means
// in place; the second tensor is then stretched to the first.
#pragma once

#include "core/tensor.h"

namespace onecu {

Tensor add(const Tensor& a, const Tensor& b);
Tensor sub(const Tensor& a, const Tensor& b);
Tensor mul(const Tensor& a, const Tensor& b);
Tensor div(const Tensor& a, const Tensor& b);

struct OperandGradients {
  Tensor a;
  Tensor b;
};

// The gradients at both operands, in their own shapes.
OperandGradients add_backward(const Tensor& a, const Tensor& b, const Tensor& dy);
OperandGradients sub_backward(const Tensor& a, const Tensor& b, const Tensor& dy);
OperandGradients mul_backward(const Tensor& a, const Tensor& b, const Tensor& dy);
OperandGradients div_backward(const Tensor& a, const Tensor& b, const Tensor& dy);

// A copy of `x`, stretched to `shape` and multiplied by `factor`.
Tensor broadcast_to(const Tensor& x, const Shape& shape, float factor = 1);

// a = a_weight * a + b_weight * b, and the same with a minus.
void add_(const Tensor& a, const Tensor& b, float a_weight = 1, float b_weight = 1);
inline void sub_(const Tensor& a, const Tensor& b, float a_weight = 1, float b_weight = 1) {
  add_(a, b, a_weight, -b_weight);
}

// Writes `value` wherever `where` is not zero.
void mask_fill_(const Tensor& x, const Tensor& where, float value);

// `x` where `keep` is not zero, and zero elsewhere. It is its own backward pass.
Tensor mask(const Tensor& x, const Tensor& keep);

}  // namespace onecu
