#pragma once

#include "layers/batch_norm1d.h"
#include "ops/batch_norm2d.h"

namespace onecu {

// torch.nn.BatchNorm2d, on [batch, channels, height, width].
class BatchNorm2d : private BatchNorm1d {
 public:
  using BatchNorm1d::BatchNorm1d;
  using BatchNorm1d::forward;
  using BatchNorm1d::gradients;
  using BatchNorm1d::list_parameters;
  using BatchNorm1d::parameters;
  using BatchNorm1d::tensor_names;

  // With the batch's statistics, which also go into the running ones.
  NormalizedBatch forward_training(const Tensor& x, Activation then = Activation::kNone) const {
    return batch_norm2d_training(x, parameters, then);
  }

  // Writes the parameters' gradients, and returns that of the input.
  Tensor backward(const NormalizedBatch& forward, const Tensor& dy) const {
    return batch_norm2d_backward(forward, dy, parameters, gradients);
  }
};

}  // namespace onecu
