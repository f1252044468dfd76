// How a gradient that was summed in fp32 goes on to the fp16 steps before it.
#pragma once

#include "ops/training/point_matrix.h"

namespace onecu {

// `values` in the form of `like`, times a power of two that brings their length to just under 2^12,
// as at a pooled layer.
PointMatrix scaled_gradient(const PointMatrix& like, const Tensor& values);

}  // namespace onecu
