// What the kernels of a training step's layer chains share. docs/layer_chain.md has the plan.
//
// A layer stores z, its product with the centred input, in fp16. Its BatchNorm and ReLU are applied
// by whoever reads z. Likewise g, the gradient before the ReLU, is stored, and the gradient at z is
// formed by whoever reads that.
#pragma once

#include <cstdint>

#include "core/scalar.h"

namespace onecu {
namespace cuda {
namespace layer_chain {

constexpr int kSlab = 64;  // The channels of one swizzled row of shared memory.
constexpr int kTileRows = 128;
constexpr int kMostParts = 8;
constexpr int kMostLayers = 8;
constexpr int kMostChannels = 4096;  // Their maps must fit in shared memory.

// [rows, stride] halves. The stride is a multiple of 16, and the padding holds zeros.
struct Rows {
  uint16_t* data;
  int stride;

  ONECU_HOST_DEVICE int slabs() const { return (stride + kSlab - 1) / kSlab; }
  ONECU_HOST_DEVICE uint16_t* at(int row, int column) const {
    return data + static_cast<int64_t>(row) * stride + column;
  }
};

// A channel's activation is max(scale z + shift, floor) + centre. The next layer multiplies it
// without the centre, which is near its mean, so that fp16 spends no bits on that.
//
// A z of NaN gives the floor, which is how a dropout marks what it drops. A NaN in the product
// still shows, since it reaches the centre through the sums.
struct alignas(16) ActivationMap {
  float scale, shift, floor, centre;

  ONECU_HOST_DEVICE bool passes(float z) const { return fmaf(z, scale, shift) > floor; }
  ONECU_HOST_DEVICE float activation(float z) const {
    return fmaxf(fmaf(z, scale, shift), floor) + centre;
  }
};

// A channel's gradient at z is of_g g + of_z z + constant, and is not much larger than `bound`.
struct alignas(16) GradientMap {
  float of_g, of_z, constant, bound;
};

// Over some of the rows: of z, z z and nothing; or of g, g z and |g|.
struct alignas(16) ChannelSums {
  float sum, product, largest, unused;
};

// [stride, parts]. Each part is one block's, and they are added in a fixed order.
struct PartialSums {
  ChannelSums* data;
  int parts;

  ONECU_HOST_DEVICE ChannelSums& at(int channel, int part) const {
    return data[channel * parts + part];
  }
};

// A float whose low seven bits say which row of a tile it belongs to. Among equal positive values,
// the first row's is the greatest.
constexpr uint32_t kPlaceBits = kTileRows - 1;
ONECU_HOST_DEVICE constexpr uint32_t place_of(int row) { return kPlaceBits - row % kTileRows; }

// One such float for each channel of each group of 2^shift rows: [groups, stride].
struct Winners {
  float* data;
  int shift;
};

// A layer's input. That of a chain's first layer is centred already, and needs no map.
struct Activations {
  Rows z;
  const ActivationMap* maps;
  bool is_mapped;
};

// The gradient at a layer's z. Of a pooled layer, g is zero except at the winners.
struct LayerGradient {
  Rows z;
  Rows g;
  Winners winners;
  const GradientMap* maps;
};

// Blocks of 64 outputs x 64 inputs, swizzled as in shared memory. Each is followed by a second one
// with what rounding took from it.
struct PackedWeight {
  static constexpr int kBlockHalves = kSlab * kSlab;

  uint16_t* data;
  int out_slabs, in_slabs;

  ONECU_HOST_DEVICE uint16_t* block(int out_slab, int in_slab) const {
    return data + static_cast<int64_t>(out_slab * in_slabs + in_slab) * 2 * kBlockHalves;
  }
  ONECU_HOST_DEVICE uint16_t* at(int out, int in) const {
    return block(out / kSlab, in / kSlab) + out % kSlab * kSlab + (in % kSlab ^ out % 8 * 8);
  }
};

// A weight's gradient over each of `count` sets of rows: [count, outs, ins], times *scale.
struct GradientParts {
  float* data;
  float* scale;
  int count, outs, ins;
};

// Where a weight, or its gradient, keeps the columns that meet each part of the stored input.
struct WeightColumns {
  struct Part {
    float* data;
    int row_stride;
    int first, count;  // Among the input's columns. `first` is a multiple of 8.
  };
  Part parts[kMostParts];  // Unused ones have a count of 0.
  int out;

  // The values of a row from one column to the end of its part. In the padding there are none.
  struct Run {
    float* data;
    int count;
  };
  ONECU_HOST_DEVICE Run run_at(int row, int column) const {
    Run found{};
    for (const Part& part : parts) {
      const int own = column - part.first;
      if (row < out && own >= 0 && own < part.count)
        found = {part.data + static_cast<int64_t>(row) * part.row_stride + own, part.count - own};
    }
    return found;
  }
};

}  // namespace layer_chain
}  // namespace cuda
}  // namespace onecu
