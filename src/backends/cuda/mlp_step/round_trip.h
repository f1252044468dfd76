// A small network's whole forward and backward pass, in one kernel.
#pragma once

#include "backends/mlp_args.h"

namespace onecu {
namespace cuda {
namespace mlp {

// Whether the network is small enough for it to be the faster way.
bool suits_round_trip(const MlpPassArgs& pass);

// Writes every layer's input and gradient.
void round_trip(const MlpPassArgs& pass);

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
