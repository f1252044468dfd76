// SeetaFace's five-point alignment, and its measure of likeness. Both run on the host.
#pragma once

#include <array>
#include <cstdint>

#include "core/tensor.h"
#include "ops/images/window.h"

namespace onecu {

// x and y of the eyes, the nose and the mouth's corners, left before right as seen in the picture.
using Landmarks = std::array<double, 10>;

// From a picture [1, height, width, channels] to a crop [1, channels, height, width], unrounded.
Tensor align_face(const TensorOf<uint8_t>& picture, const Landmarks& landmarks, Size2d crop);

// Truncates such a crop to interleaved bytes.
TensorOf<uint8_t> crop_bytes(const Tensor& crop);

// The cosine, or 0 if either is all zeros.
double feature_similarity(const float* a, const float* b, int64_t size);

}  // namespace onecu
