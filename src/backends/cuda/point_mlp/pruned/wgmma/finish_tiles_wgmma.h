#pragma once

#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// All three steps of tile_tops.h for a point MLP. It provides the memory between them itself.
void prune_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);

}  // namespace cuda
}  // namespace onecu
