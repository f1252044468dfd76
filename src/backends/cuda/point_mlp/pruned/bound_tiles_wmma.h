#pragma once

#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// See tile_bounds.h. `args` are as for point_mlp_max_wmma, whose maxima are the floors.
void bound_tiles_wmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);

}  // namespace cuda
}  // namespace onecu
