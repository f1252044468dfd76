// Images in fp16 with the channels last, as the tensor-core convolution takes and gives them.
#pragma once

#include <cstdint>

#include "backends/eight_halves.h"
#include "core/tensor.h"

namespace onecu {

enum class HalfLayout {
  kPixels,  // A pixel's channels are padded with zeros to whole pieces of eight.
  kPairs,   // For up to four channels: a piece holds two neighbours in a row.
};

struct HalfImages {
  HalfImages() = default;
  // The values start undefined. `shape` is [images, channels, height, width].
  HalfImages(const Shape& shape, HalfLayout layout, Device device);

  Shape shape;
  HalfLayout layout = HalfLayout::kPixels;
  TensorOf<EightHalves> pieces;  // [images, height, pixels or pairs, pieces of each]
};

// What is done to images, in fp32, on their way to fp16.
struct HalfConvPrologue {
  HalfLayout layout = HalfLayout::kPixels;
  Tensor addend;       // Optional: [1, channels, height, width], of which any may be 1.
  int64_t margin = 0;  // Cut from each side, after the addition.
};
using HalfIntake = HalfConvPrologue;  // Its name in the first release.

using ByteTensor = TensorOf<uint8_t>;

// From [images, channels, height, width].
HalfImages to_half_images(const Tensor& planar, const HalfConvPrologue& prologue = {});
// From [images, height, width, channels].
HalfImages to_half_images(const ByteTensor& interleaved, const HalfConvPrologue& prologue = {});

// The rest need HalfLayout::kPixels.
Tensor to_planar(const HalfImages& images);

// ReLU, then a maximum over square windows: ceil((size - window) / stride) + 1 of them each way.
// The last may overhang, and gives 0 if it lies wholly outside.
HalfImages relu_max_pool(const HalfImages& images, int64_t window, int64_t stride);

}  // namespace onecu
