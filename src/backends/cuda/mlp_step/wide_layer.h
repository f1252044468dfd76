// A large network's passes, a layer at a time. Each call writes what the next one reads.
#pragma once

#include "backends/mlp_args.h"

namespace onecu {
namespace cuda {
namespace mlp {

// Writes every layer's input, and the last layer's gradient.
void wide_forward(const MlpPassArgs& pass);

// Writes the gradient of the layer before `index`.
void wide_backward(const MlpPassArgs& pass, int index);

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
