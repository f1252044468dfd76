// Element-wise functions of one tensor. A trailing underscore means in place.
#pragma once

#include "core/tensor.h"

namespace onecu {

Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);

void exp_(const Tensor& x);
void log_(const Tensor& x);
void square_(const Tensor& x);
void scale_(const Tensor& x, float factor);

}  // namespace onecu
