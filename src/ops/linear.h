#pragma once

#include "core/scalar.h"
#include "ops/affine.h"

namespace onecu {

// [..., in] to [..., out].
Tensor linear(const Tensor& x, const Affine& affine, Activation activation = Activation::kNone);

// The same on PyTorch's layout for points: [batch, in, points] to [batch, out, points].
Tensor conv1d(const Tensor& x, const Affine& affine);

}  // namespace onecu
