#pragma once

#include <cstddef>

#include "backends/tile_args.h"

namespace onecu {
namespace cuda {

// A block needs this much shared memory, which Turing lacks.
constexpr size_t kLeastSortSharedBytes = 96 * 1024;

// Fills `tiles` from `points`, which is [segments.rows, 3]. From sm_70 on.
void sort_into_tiles(const float* points, const Segments& segments, const Tiles& tiles);

}  // namespace cuda
}  // namespace onecu
