#pragma once

#include "ops/dropout.h"

namespace onecu {

// torch.nn.Dropout.
class Dropout {
 public:
  explicit Dropout(float probability) : probability_(probability) {}

  // In inference, nothing is dropped.
  static Tensor forward(const Tensor& x) { return x; }
  // In training.
  Tensor forward(const Tensor& x, RandomKey key) const { return dropout(x, probability_, key); }
  Tensor backward(const Tensor& dy, RandomKey key) const { return forward(dy, key); }

 private:
  float probability_;
};

}  // namespace onecu
