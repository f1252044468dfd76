#pragma once

#include "layers/linear.h"

namespace onecu {

// torch.nn.Conv1d with a kernel of size 1, which is a Linear applied to each point.
class Conv1d : private Linear {
 public:
  using Linear::bias;
  using Linear::in_features;
  using Linear::Linear;
  using Linear::out_features;
  using Linear::weight;

  // Takes a ragged batch's [points, in], or PyTorch's [batch, in, points].
  Tensor forward(const Tensor& x) const {
    return x.rank() == 3 ? conv1d(x, {weight, bias}) : Linear::forward(x);
  }
};

}  // namespace onecu
