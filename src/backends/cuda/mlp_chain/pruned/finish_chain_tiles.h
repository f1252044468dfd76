#pragma once

#include "backends/chain_bounds.h"

namespace onecu {
namespace cuda {

// Raises the maxima in args.floats, which must hold their floors, by the points of a slice. In the
// first slice it may give up instead; see TileState. It needs wgmma.
void finish_chain_tiles(const ChainArgs& args, ChainShape shape, const PooledLayer& layer,
                        const Tiles& tiles, const ChainSlice& slice);

}  // namespace cuda
}  // namespace onecu
