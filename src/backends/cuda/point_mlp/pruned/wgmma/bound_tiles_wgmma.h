#pragma once

#include "backends/cuda/point_mlp/pruned/wgmma/tile_tops.h"

namespace onecu {
namespace cuda {

// Step 2 of tile_tops.h: fills in the tops and the norms, and raises the floors.
void bound_tiles_wgmma(const PooledLayer& layer, const Tiles& tiles, const TileTops& tops);

}  // namespace cuda
}  // namespace onecu
