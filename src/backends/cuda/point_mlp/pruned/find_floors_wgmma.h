#pragma once

#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// See tile_bounds.h. It gives what point_mlp_max_wgmma would give on the samples of `tiles`.
void find_floors_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds);

}  // namespace cuda
}  // namespace onecu
