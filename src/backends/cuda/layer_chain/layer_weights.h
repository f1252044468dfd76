// A layer chain's weights in fp16, and their gradients.
#pragma once

#include "backends/cuda/layer_chain/chain_args.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

struct WeightPacking {
  WeightColumns from[kMostLayers];
  PackedWeight to[kMostLayers];
  int layers;
};

void pack_weights(const WeightPacking& packing);

// Writes the sum over the rows of dz' x. `bias_gradient` is the sum of dz, or null if that is zero.
void weight_gradient(const LayerGradient& dz, const Activations& x, int rows,
                     const float* bias_gradient, const WeightColumns& result);

// The last stage of that, for a kernel that has written the parts itself.
void add_weight_gradient(const GradientParts& parts, const Activations& x,
                         const float* bias_gradient, const WeightColumns& result);

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
