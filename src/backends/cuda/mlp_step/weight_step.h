// The gradients of weights and biases, from the inputs and gradients that a pass has left.
#pragma once

#include "backends/mlp_args.h"
#include "backends/optimizer_rules.h"

namespace onecu {
namespace cuda {
namespace mlp {

// Writes the gradients of `count` layers from `first` on.
void write_gradients(const MlpPassArgs& pass, int first, int count);

// Applies the optimiser's update to all layers. The gradients never reach memory.
void update_weights(const MlpPassArgs& pass, const OptimizerStep& optimizer);

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
