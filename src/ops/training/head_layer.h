// The layers of a head in training. On Hopper, a batch of up to 128 rows takes one launch for each
// of these functions. Anywhere else they are the plain ops that their comments name.
#pragma once

#include "ops/batch_norm_training.h"

namespace onecu {

// linear, and then add, unless `addend` is undefined. That has a value for each output.
Tensor head_linear(const Tensor& x, const Affine& affine, const Tensor& addend);

// linear, and then batch_norm_training with a ReLU.
NormalizedBatch head_linear_norm_relu(const Tensor& x, const Affine& affine,
                                      const BatchNormParameters& norm);

// linear_backward_input.
Tensor head_backward_input(const Tensor& dy, const Tensor& weight);

// linear_backward_input, and then batch_norm_backward of the layer before, which has a ReLU.
Tensor head_backward_through_norm(const Tensor& dy, const Tensor& weight,
                                  const NormalizedBatch& before, const BatchNormParameters& norm,
                                  const BatchNormGradients& gradients);

}  // namespace onecu
