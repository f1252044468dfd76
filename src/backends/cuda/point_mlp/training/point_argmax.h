#pragma once

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "backends/tile_args.h"
#include "core/clouds.h"

namespace onecu {
namespace cuda {

constexpr int kArgmaxWidthStep = 32;

// For each cloud and channel c, the row at which weight[c] . x is greatest. Products that agree to
// 17 bits count as ties; among equal ones that are not negative, the first row wins. On Hopper
// the last wins among negative ones, so the result is the same with pruning.
struct PointArgmaxArgs {
  Segments segments;
  HalfRows x;
  uint16_t* weight;  // Room for PackOrder::kBlocks16, [width rounded up to 32, 128].
  int width;
  uint64_t* keys;  // [segments.count, width]; see argmax_keys.cuh.
};

// For sm_70 and up. It first packs `weight` [width, x.width], and sets `owners` [rows of x] to -1.
// With `tiles`, it prunes; see pruned_argmax_wgmma.h.
void point_argmax(const PointArgmaxArgs& args, const float* weight, int32_t* owners,
                  const Tiles* tiles, unsigned long long* products_made);

}  // namespace cuda
}  // namespace onecu
