#pragma once

#include "backends/cuda/point_mlp/split/fp16x3.h"
#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// Steps 2 and 3 of tile_bounds.h. The first is bound_tiles_mma on the high parts.
void bound_tiles_fp16x3(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);
void finish_tiles_fp16x3(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);

}  // namespace cuda
}  // namespace onecu
