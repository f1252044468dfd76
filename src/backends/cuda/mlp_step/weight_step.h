// The gradients of weights and biases, from the inputs and gradients that a pass has left.
#pragma once

#include "backends/mlp_args.h"
#include "backends/optimizer_rules.h"

namespace onecu {
namespace cuda {
namespace mlp {

// Writes those of `count` layers from `first`.
void write_gradients(const MlpPassArgs& pass, int first, int count);

// Applies those of all layers, and writes them nowhere.
void update_weights(const MlpPassArgs& pass, const OptimizerStep& optimizer);

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
