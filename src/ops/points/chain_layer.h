// A layer of an MlpChain, and the algebra that turns a LayerNorm into matrix products.
#pragma once

#include "backends/mlp_chain_args.h"
#include "ops/affine.h"

namespace onecu {

// activation(layer_norm(weight x + group_weight g + bias)), where g is the row's group's values.
struct ChainLayer {
  Affine affine;
  Tensor group_weight;  // Undefined, or [out, the width of g].
  // If not 0, each group's k x k matrix first multiplies this many of x's channels.
  int64_t transform_size = 0;
  Tensor norm_weight, norm_bias;  // Undefined without a LayerNorm.
  float epsilon = 0;
  ChainActivation activation;

  bool is_normalized() const { return norm_weight.defined(); }
};

// A LayerNorm's mean is linear in the layer's input, so it folds into the weights, as its own
// weight does. Its variance is the squared length of another linear map of that input.
struct FoldedLayerNorm {
  explicit FoldedLayerNorm(const ChainLayer& layer);

  // The layer's result is activation(centred / sqrt(|deviations|^2 + deviations.epsilon) +
  // norm_bias).
  ChainLayer centred;
  // Unless it has a group_weight, this has no more outputs than inputs.
  ChainLayer deviations;
};

}  // namespace onecu
