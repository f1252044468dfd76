// Element-wise functions of one tensor. A trailing underscore means in place.
#pragma once

#include "ops/binary.h"

namespace onecu {

Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);

// `y` is exp's result, and `x` log's input.
inline Tensor exp_backward(const Tensor& y, const Tensor& dy) { return mul(dy, y); }
inline Tensor log_backward(const Tensor& x, const Tensor& dy) { return div(dy, x); }

void exp_(const Tensor& x);
void log_(const Tensor& x);
void square_(const Tensor& x);
void scale_(const Tensor& x, float factor);

}  // namespace onecu
