// A layer's product with its input in the forward pass, and with its gradient in the backward pass.
#pragma once

#include <algorithm>

#include "backends/cuda/layer_chain/chain_args.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

// How a product's rows and result channels are shared among blocks.
struct ProductTiling {
  static constexpr int kBlocksPerSm = 2;

  static ProductTiling of(int rows, int stride, int group_size, int sms) {
    const int64_t tiles = ceil_div(rows, kTileRows), slabs = ceil_div(stride, kSlab);
    const int places = kBlocksPerSm * sms;
    // Narrow blocks read the operand more often, so they are for results that leave SMs idle.
    const bool is_wide = group_size > kTileRows / 2 || (slabs > 1 && tiles * slabs > places);
    const int64_t most_blocks = std::max<int64_t>(places / ceil_div(slabs, is_wide ? 2 : 1), 1);
    return {rows, is_wide ? 2 : 1, static_cast<int>(ceil_div(tiles, ceil_div(tiles, most_blocks)))};
  }

  // Of the PartialSums that it writes.
  int parts() const { return row_blocks * (slabs == 1 ? 2 : 1); }

  ONECU_HOST_DEVICE int tiles() const { return (rows + kTileRows - 1) / kTileRows; }
  ONECU_HOST_DEVICE int first_row(int tile) const {
    return kTileRows * (descends ? tiles() - 1 - tile : tile);
  }

  int rows;
  int slabs;  // Of result channels in a block: 1 or 2.
  int row_blocks;
  // Whether it starts at the last rows, which are the ones that the kernel before left in L2.
  bool descends = false;
};

// Whether a layer can also find the winners of groups of `size` rows.
inline bool pools_groups_of(int64_t size) {
  return size >= 8 && size <= kTileRows && (size & (size - 1)) == 0;
}

struct ForwardResult {
  Rows z;
  PartialSums sums;
  // If it has data, it gets each group's largest z, or where `directions` is negative its least.
  Winners winners;
  const float* directions;  // [width]; may be null.
  int width;
};

void layer_forward(const Activations& x, const PackedWeight& weight, const ForwardResult& result,
                   const ProductTiling& tiling);

// The gradient at the layer's input, times *scale. If the input is mapped, it is zero where the
// ReLU is, and gets its sums.
struct BackwardResult {
  Rows g;
  float* scale;
  Activations x;
  PartialSums sums;
};

void layer_backward(const LayerGradient& dz, const PackedWeight& weight,
                    const BackwardResult& result, const ProductTiling& tiling);

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
