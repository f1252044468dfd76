// Affine resampling of images, as SeetaFace does it. With an image's six values t, the result's
// pixel (x, y) is read at (t0 x + t1 y + t2, t3 x + t4 y + t5), with no half-pixel shift.
#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "ops/images/window.h"

namespace onecu {

enum class Sampling {
  kLinear,   // 0 unless all four neighbours exist.
  kBicubic,  // Keys' kernel, widened when it shrinks, up to 16 times. 0 outside the image.
};

// `x` is [batch, channels, height, width], and `transforms` has six values for each image.
Tensor warp(const Tensor& x, const Tensor& transforms, Size2d size, Sampling sampling);

// Linear, from the images `picks` of bytes [images, height, width, channels]. The result is planar.
Tensor warp(const TensorOf<uint8_t>& interleaved, const IndexTensor& picks,
            const Tensor& transforms, Size2d size);

}  // namespace onecu
