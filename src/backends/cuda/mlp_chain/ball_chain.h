// The chain of one scale of a PointNet++ level: three layers with ReLUs on the gathered rows of
// each ball, and their maximum. The common widths have a kernel of their own, for sm_90a.
#pragma once

#include <array>

#include "backends/mlp_chain_args.h"

namespace onecu {
namespace cuda {

using BallWidths = std::array<int64_t, 3>;  // The outputs of each layer.

// Stores each group's maxima in `args.floats`, whatever that held. Returns false, and launches
// nothing, if the chain has another form or other widths.
bool try_ball_chain(const ChainArgs& args, const BallWidths& widths);

}  // namespace cuda
}  // namespace onecu
