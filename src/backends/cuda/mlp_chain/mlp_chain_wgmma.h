#pragma once

#include "backends/mlp_chain_args.h"

namespace onecu {
namespace cuda {

// For sm_90a.
void mlp_chain_wgmma(ChainArgs args, ChainShape shape);

}  // namespace cuda
}  // namespace onecu
