#pragma once

#include "backends/tile_args.h"

namespace onecu {
namespace cuda {

// Fills `tiles` from `points`, which is [segments.rows, tiles.channels]. An infinity becomes a NaN.
// From sm_70 on.
void sort_into_tiles(const float* points, const Segments& segments, const Tiles& tiles);

}  // namespace cuda
}  // namespace onecu
