// The gradients of a pointwise layer and its BatchNorm, from the moments of the gradient at their
// output. docs/training_kernels.md derives the formulas.
#pragma once

#include "backends/reduce.h"

#if ONECU_WITH_CUDA
#include "backends/cuda/ptx/prefetch.cuh"
#endif

namespace onecu {

// A reducer for reduce_and_apply. A group is an output channel, and its rows are the inputs. It
// needs only that channel's moments, so a kernel that has just made them can run it too.
struct ChannelMomentGradient : Summing<1> {
  const float *weight, *gamma, *spread, *inverse_deviation, *dy_mean, *dy_covariance;
  float *weight_gradient, *gamma_gradient, *beta_gradient;
  float* pulls;  // [out, in + 1], whose transpose times the weight is the InputCorrection.
  float points;

#if ONECU_WITH_CUDA
  // Asks the cache for what the forward pass has left.
  __device__ void prefetch(int c, int j) const {
    const float* const places[] = {weight + c * rows + j, spread + c * rows + j, gamma + c,
                                   inverse_deviation + c};
    for (const float* place : places) ptx::prefetch_to_l2(place);
  }
#endif
  ONECU_HOST_DEVICE State load(int64_t c, int64_t j, int64_t /*column*/) const {
    return {{static_cast<double>(weight[c * rows + j]) * dy_covariance[c * rows + j]}};
  }
  ONECU_HOST_DEVICE State store(int64_t c, int64_t /*column*/, State total) const {
    const float inverse = inverse_deviation[c];
    const float mean_dy = dy_mean[c];
    const float factor = gamma[c] * inverse;
    const float along_output = inverse * static_cast<float>(total.sums[0]);
    gamma_gradient[c] = points * along_output;
    beta_gradient[c] = points * mean_dy;
    pulls[c * (rows + 1) + rows] = -factor * mean_dy;
    return {{along_output * inverse}};
  }
  ONECU_HOST_DEVICE void apply(int64_t c, int64_t j, int64_t /*column*/, State state) const {
    const int64_t i = c * rows + j;
    const auto pull = static_cast<float>(state.sums[0]);
    const float factor = gamma[c] * inverse_deviation[c];
    const float w = weight[i];
    weight_gradient[i] = points * factor * (dy_covariance[i] - pull * spread[i]);
    pulls[c * (rows + 1) + j] = -factor * pull * w;
  }
};

}  // namespace onecu
