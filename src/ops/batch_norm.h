// BatchNorm with running statistics.
#pragma once

#include "ops/affine.h"

namespace onecu {

// Each is [channels].
struct BatchNormParameters {
  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  float eps = 1e-5F;
  float momentum = 0.1F;

  // Throws unless these suit such an input.
  void require_input(int64_t channels, Device device) const;
};

// Dimension 1 of `x` is the channel.
Tensor batch_norm(const Tensor& x, const BatchNormParameters& norm);

// One map equal to `affine` followed by `norm`. The scale has to go into the weights: it may be
// negative, and so cannot be moved past a max.
Affine fold_batch_norm(const Affine& affine, const BatchNormParameters& norm);

}  // namespace onecu
