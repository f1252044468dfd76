#pragma once

#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// See tile_bounds.h. `args` are as for point_mlp_max_mma, whose maxima are the floors.
void bound_tiles_mma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);
// For clouds with their own biases, `bias_stride` floats apart.
void bound_tiles_mma_with_biases(const PointMlpArgs& args, const Tiles& tiles,
                                 const TileBounds& bounds, int bias_stride);

}  // namespace cuda
}  // namespace onecu
