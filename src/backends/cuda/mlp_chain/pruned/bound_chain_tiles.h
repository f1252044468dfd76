#pragma once

#include "backends/chain_bounds.h"

namespace onecu {
namespace cuda {

// Fills `slice`, unless pruning has given up on these tiles. It needs wgmma.
void bound_chain_tiles(const ChainArgs& args, ChainShape shape, const PooledLayer& layer,
                       const Tiles& tiles, const ChainSlice& slice);

}  // namespace cuda
}  // namespace onecu
