// Copies of images [batch, channels, height, width] that change no value's meaning.
#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "ops/images/window.h"

namespace onecu {

// Images of `size`, with the old ones' corner at (offset, offset). They are cut where they
// overhang, and the rest is zeros.
Tensor reframe(const Tensor& x, int64_t offset, Size2d size);

// From bytes [batch, height, width, channels].
Tensor to_planar(const TensorOf<uint8_t>& interleaved);

}  // namespace onecu
