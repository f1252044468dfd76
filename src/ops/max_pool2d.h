// The maximum of each window of images [batch, channels, height, width], as
// torch.nn.functional.max_pool2d. A NaN wins, the first wins a tie, and padding never wins.
#pragma once

#include "core/tensor.h"
#include "ops/images/window.h"

namespace onecu {

// With kCeil, a last window may hang over the edge, if it starts before the padding does.
enum class Rounding { kFloor, kCeil };

struct Pooling {
  Size2d window;
  Sliding sliding;
  Rounding rounding = Rounding::kFloor;
};

struct PooledImages {
  Tensor y;

  // For the backward pass.
  IndexTensor winners;  // Each maximum's place in its plane.
  Shape input;
};

// Throws unless such images can be pooled.
Shape max_pool2d_shape(const Shape& images, const Pooling& pooling);

PooledImages max_pool2d(const Tensor& x, const Pooling& pooling);

Tensor max_pool2d_backward(const PooledImages& forward, const Tensor& dy, const Pooling& pooling);

}  // namespace onecu
