#pragma once

#include "backends/cuda/point_mlp/pruned/wgmma/tile_tops.h"

namespace onecu {
namespace cuda {

// Step 1 of tile_tops.h where h is stored already, as [rows, kWideWidth] halves. `tiles` must
// number its rows.
void fit_stored_rows(const uint16_t* h, const Tiles& tiles, const TileTops& tops);

}  // namespace cuda
}  // namespace onecu
