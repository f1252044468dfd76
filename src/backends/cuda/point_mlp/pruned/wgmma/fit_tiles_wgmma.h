#pragma once

#include "backends/cuda/point_mlp/pruned/wgmma/tile_tops.h"

namespace onecu {
namespace cuda {

// Step 1 of tile_tops.h for a point MLP: fills in the slices and the margins.
void fit_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileTops& tops);

}  // namespace cuda
}  // namespace onecu
