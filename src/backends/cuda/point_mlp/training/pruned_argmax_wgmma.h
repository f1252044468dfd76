#pragma once

#include "backends/cuda/point_mlp/training/point_argmax.h"
#include "backends/tile_args.h"

namespace onecu {
namespace cuda {

// point_argmax_wgmma without the products that cannot win; see docs/pruning.md. x has a stride of
// kMaxHalfWidth, and `tiles` number its rows. If this sets TileState::gave_up, the dense kernel
// must follow. `products_made` is for PruningCounter, or null.
void pruned_argmax_wgmma(const PointArgmaxArgs& args, const Tiles& tiles,
                         unsigned long long* products_made);

}  // namespace cuda
}  // namespace onecu
