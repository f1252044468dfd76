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
};

}  // namespace onecu
