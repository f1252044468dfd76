#pragma once

#include "backends/point_mlp_args.h"
#include "backends/tile_args.h"

namespace onecu {
namespace cuda {

// For each row of a packed last layer, 1 / its length.
void invert_row_norms(const void* weight, int rows, float* inverse_norms);

// Gives the bits that point_mlp_max_mma(args) gives, from the tiles of args.points.
void point_mlp_max_skipping(const PointMlpArgs& args, const Tiles& tiles,
                            const float* inverse_norms);

}  // namespace cuda
}  // namespace onecu
