// What Hopper's three pruning kernels hand each other. They work as backends/tile_bounds.h says,
// but in another order:
//
//   1. A fit kernel makes each tile's model, and picks one of its points as a sample.
//   2. bound_tiles_wgmma multiplies both by the last layer. The samples give the floors, and a
//      model gives each channel's top, w.m0 + |w.m1| + |w.m2| + |w.m3|.
//   3. A finish kernel multiplies the channels for which top + |w| |r| reaches the floor.
#pragma once

#include <cstdint>

#include "backends/tile_bounds.h"
#include "core/memory.h"

namespace onecu {
namespace cuda {

// A top is stored in fp16, so its rounding joins those that kModelMargin covers.
[[gnu::unused]] constexpr float kTopMargin = kModelMargin + 1.0F / 2048;
// Added to |w|. It covers the rounding of a top that is too small for fp16's full precision.
[[gnu::unused]] constexpr float kNormMargin = 1.0F / 65536;
// The channels of a block of a finish kernel.
constexpr int kTopChannels = 1024;

// Eight rows of 128 halves, as a wgmma operand without a swizzle.
struct EightRows {
  uint16_t values[kWideWidth / 8][8][8];  // [columns / 8][row][columns % 8]
};

// The models of four tiles. Rows 2t and 2t + 1 are m0 and -m1 of tile t in the first half, and -m2
// and -m3 in the second. So one thread gets all four of a tile's products.
struct FourModels {
  static constexpr int kTiles = 4;

  EightRows halves[2];
};

// The B operand of one product of bound_tiles_wgmma.
struct alignas(128) ModelSlice {
  static constexpr int kTiles = 16;

  FourModels models[kTiles / FourModels::kTiles];
  EightRows samples[kTiles / 8];
};

// A layer of kWideWidth inputs, of whose products only each cloud's greatest are wanted.
struct PooledLayer {
  const void* weight;  // In PackOrder::kLanes.
  int width;
  float* floors;  // [clouds, width]
};

struct TileTops {
  ModelSlice* slices;
  float* margins;  // For each tile, kTopMargin times the summed lengths of its model's rows.
  // Halves: [width / kTopChannels, capacity, kTopChannels], in the order of channel_at().
  uint16_t* tops;
  uint16_t* norms;    // |w| in the same order, rounded up. It is 0 only for a w of zeros.
  unsigned capacity;  // In tiles.
  // If not null, a finish kernel adds its products of a point and a channel to this.
  unsigned long long* products_made;

  // Of every 256 channels, four from the first half alternate with four from the second. A thread
  // with eight neighbouring tops then reads their floors without a bank conflict.
  ONECU_HOST_DEVICE static constexpr int channel_at(int place) {
    return (place & ~255) | (place & 4) << 5 | (place & 248) >> 1 | (place & 3);
  }

  // Points the arrays into new memory, which it returns.
  Buffer allocate(const Tiles& tiles, int width) {
    capacity = tiles.capacity;
    const size_t slice_count = capacity / ModelSlice::kTiles,
                 padded = round_up(width, kTopChannels);
    Buffer memory(slice_count * sizeof(ModelSlice) + capacity * sizeof(float) +
                      (capacity + 1) * padded * sizeof(uint16_t),
                  Memory::kCuda);
    slices = static_cast<ModelSlice*>(memory.data());
    margins = reinterpret_cast<float*>(slices + slice_count);
    tops = reinterpret_cast<uint16_t*>(margins + capacity);
    norms = tops + capacity * padded;
    return memory;
  }
};

}  // namespace cuda
}  // namespace onecu
