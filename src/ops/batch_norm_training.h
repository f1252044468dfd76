// BatchNorm with the batch's own statistics. Dimension 1 is the channel.
#pragma once

#include "core/scalar.h"
#include "ops/batch_norm.h"

namespace onecu {

// PyTorch's rule: the running variance gets the unbiased estimate.
struct RunningStatistics {
  float *mean, *variance;
  float momentum;

  static RunningStatistics of(const BatchNormParameters& norm) {
    return {norm.running_mean.data(), norm.running_var.data(), norm.momentum};
  }

  ONECU_HOST_DEVICE void update(int64_t c, double batch_mean, double batch_variance,
                                int64_t rows) const {
    const double unbiased =
        batch_variance * static_cast<double>(rows) / static_cast<double>(rows - 1);
    mean[c] += momentum * (static_cast<float>(batch_mean) - mean[c]);
    variance[c] += momentum * (static_cast<float>(unbiased) - variance[c]);
  }
};

struct BatchNormGradients {
  Tensor weight;
  Tensor bias;
};

struct NormalizedBatch {
  Tensor y;

  // For the backward pass.
  Tensor x;
  Tensor statistics;  // [2, channels]: the mean, and one over the deviation.
  Activation activation;
};

// Normalises `x`, applies `then`, and updates the running statistics. It needs two rows or more.
NormalizedBatch batch_norm_training(const Tensor& x, const BatchNormParameters& norm,
                                    Activation then);

// Writes `gradients`, and returns the gradient at the input.
Tensor batch_norm_backward(const NormalizedBatch& forward, const Tensor& dy,
                           const BatchNormParameters& norm, const BatchNormGradients& gradients);

}  // namespace onecu
