#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cuda {

// Shared memory has room for this many layers of 64 to 64.
constexpr int kWgmmaMaxNarrowLayers = 2;
constexpr int kWgmmaWidthStep = 128;
// A slab is 64 rows of 64 halves, the unit of PackOrder::kSwizzled.
[[gnu::unused]] constexpr int kSlabBytes = 64 * 64 * 2;

// See PointMlpArgs. For sm_90a; the layers after the first are PackOrder::kSwizzled.
void point_mlp_max_wgmma(const PointMlpArgs& args);

}  // namespace cuda
}  // namespace onecu
