// From the sums over a layer's rows to the maps that its readers apply.
#pragma once

#include "backends/cuda/layer_chain/chain_args.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// Each pointer is to a value for each channel. Without a BatchNorm, `gamma` is null.
struct LayerChannels {
  int width, stride, rows;
  const float *bias, *gamma, *beta;
  float *running_mean, *running_variance;
  float eps, momentum;
  bool uses_batch_statistics;  // False without a BatchNorm, and for a frozen one.
  Activation activation;
  float gain;  // What a dropout after the ReLU multiplies the kept values by, or else 1.
  float *mean, *inverse_deviation;  // Of z. The forward pass writes them.
};

// `x` and `weight` give what the centring of the input took from z.
void make_activation_maps(const LayerChannels& layer, const PartialSums& sums, const Activations& x,
                          const PackedWeight& weight, ActivationMap* maps);

// g and its sums are stored times *scale. Without batch statistics, `beta_gradient` is the bias's.
void make_gradient_maps(const LayerChannels& layer, const PartialSums& sums, const float* scale,
                        float* gamma_gradient, float* beta_gradient, GradientMap* maps);

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
