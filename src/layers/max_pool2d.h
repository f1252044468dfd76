#pragma once

#include "ops/max_pool2d.h"

namespace onecu {

// torch.nn.MaxPool2d.
class MaxPool2d {
 public:
  explicit MaxPool2d(const Pooling& how) : pooling(how) {}
  // A square window, without padding.
  MaxPool2d(int64_t window, int64_t stride, Rounding rounding = Rounding::kFloor)
      : pooling{{window, window}, {{stride, stride}, {0, 0}}, rounding} {}

  PooledImages forward(const Tensor& x) const { return max_pool2d(x, pooling); }
  Tensor backward(const PooledImages& forward, const Tensor& dy) const {
    return max_pool2d_backward(forward, dy, pooling);
  }

  Pooling pooling;
};

}  // namespace onecu
