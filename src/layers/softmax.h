#pragma once

#include "ops/softmax.h"

namespace onecu {

// torch.nn.Softmax or LogSoftmax, over the last dimension.
class Softmax {
 public:
  explicit Softmax(SoftmaxOutput output) : output_(output) {}

  Tensor forward(const Tensor& x) const { return softmax(x, output_); }
  // `y` is the forward pass's result.
  Tensor backward(const Tensor& y, const Tensor& dy) const {
    return softmax_backward(y, dy, output_);
  }

 private:
  SoftmaxOutput output_;
};

}  // namespace onecu
