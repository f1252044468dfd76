// The backward pass of a narrow layer in one kernel, which reads the rows once for the gradients at
// both its input and its weight.
#pragma once

#include "backends/cuda/layer_chain/layer_product.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// Whether the weight's gradient fits in one block's registers.
inline bool takes_both_gradients(const PackedWeight& weight) {
  return weight.out_slabs <= 4 && weight.in_slabs <= 2;
}

constexpr int both_gradients_blocks_per_sm(int out_slabs, int in_slabs) {
  return out_slabs * in_slabs == 1 ? 2 : 1;
}

inline ProductTiling both_gradients_tiling(int rows, const PackedWeight& weight, int sms) {
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int places = sms * both_gradients_blocks_per_sm(weight.out_slabs, weight.in_slabs);
  return {rows, weight.in_slabs, static_cast<int>(ceil_div(tiles, ceil_div(tiles, places)))};
}

// As layer_backward. It also fills tiling.parts() parts, whose scale is the result's.
void layer_both_gradients(const LayerGradient& dz, const PackedWeight& weight,
                          const BackwardResult& result, const GradientParts& parts,
                          const ProductTiling& tiling);

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
