// linear() for the fused path's heads, on tensor cores where the card and the shape allow.
#pragma once

#include "core/scalar.h"
#include "ops/affine.h"
#include "ops/point_kernel.h"

namespace onecu {

// `x` is [rows, in]. `kernel` is the one that runs the point layers; with any but wgmma and mma,
// this is linear(). A row's result is the same in any batch.
Tensor head_linear(const Tensor& x, const Affine& affine, Activation activation,
                   PointKernel kernel);

}  // namespace onecu
