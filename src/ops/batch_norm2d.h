// BatchNorm with the batch's own statistics, for images [batch, channels, height, width]. It gives
// what ops/batch_norm_training.h gives, but reads whole planes, and shares a channel among blocks.
#pragma once

#include "ops/batch_norm_training.h"

namespace onecu {

NormalizedBatch batch_norm2d_training(const Tensor& x, const BatchNormParameters& norm,
                                      Activation then);

// Writes `gradients`, and returns the gradient at the input.
Tensor batch_norm2d_backward(const NormalizedBatch& forward, const Tensor& dy,
                             const BatchNormParameters& norm, const BatchNormGradients& gradients);

}  // namespace onecu
