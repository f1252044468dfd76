#pragma once

#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// See tile_bounds.h. It follows bound_tiles_wgmma.
void finish_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);

}  // namespace cuda
}  // namespace onecu
