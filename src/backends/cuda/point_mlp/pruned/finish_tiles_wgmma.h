#pragma once

#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// See tile_bounds.h. It follows bound_tiles_wgmma, and takes the last weight in PackOrder::kLanes
// too.
void finish_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds,
                        const void* last_in_lanes);

}  // namespace cuda
}  // namespace onecu
