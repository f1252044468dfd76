#pragma once

#include "ops/relu.h"

namespace onecu {

// torch.nn.ReLU(inplace=True).
class Relu {
 public:
  static Tensor forward(const Tensor& x) {
    relu_(x);
    return x;
  }

  // `y` is the forward pass's result.
  static Tensor backward(const Tensor& y, const Tensor& dy) { return relu_backward(y, dy); }
};

}  // namespace onecu
