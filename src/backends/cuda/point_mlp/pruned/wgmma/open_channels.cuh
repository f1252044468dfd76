// The channels that two neighbouring tiles leave open, and their weights, which are gathered into
// registers as the A operand of a product with each tile.
#pragma once

#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/pruned/wgmma/tile_tops.h"
#include "backends/cuda/ptx/bit_logic.cuh"
#include "backends/cuda/ptx/predicated.cuh"

namespace onecu {
namespace cuda {
namespace tile_pairs {

[[gnu::unused]] constexpr int kRoundChannels = 64;

// The tiles' channels are much the same, so they share one list. Those of the smoother tile, which
// has fewer, lie at negative positions. Those that only the other one needs follow from position 0.
// A word of `counts` has the number of the first kind in its low half, and of the second in its
// high half.
//
// An entry is four times its channel. Positions past the end hold zeros or earlier entries, whose
// products are true ones too, so the last rows of a round need no test.
struct OpenList {
  uint16_t entries[2 * kTopChannels + 2 * kRoundChannels];

  __device__ static int first(int counts) { return -(counts & 0xffff); }
  __device__ static int end(int counts) { return counts >> 16; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // A whole warpgroup calls this once, before the first barrier.
  __device__ __forceinline__ void clear(int thread) {
    for (int i = thread; i < sizeof entries / sizeof(uint4); i += 128)
      reinterpret_cast<uint4*>(entries)[i] = {};
  }

  // The place, among a thread's eight tops, that a bit of a mask stands for.
  __device__ static constexpr int place_of_bit(int bit) { return bit % 4 * 2 + bit / 4; }

  // `lowest` is the entry of the thread's first top.
  __device__ __forceinline__ void add(int& counts, uint32_t lowest, uint32_t smoother_mask,
                                      uint32_t other_mask) {
    const int own = __popc(smoother_mask) | __popc(other_mask) << 16;
    // The index is always 0. If ptxas knew, it would join the lanes' atomics with a slower scan.
    const int before = own != 0 ? ptx::add_to_shared((&counts)[lowest >> 20], own) : 0;
    push<-1>(entries + kTopChannels - 1 + first(before), lowest, smoother_mask);
    push<1>(entries + kTopChannels + end(before), lowest, other_mask);
  }

  // The entries at `position` and eight further on, which a lane has in a round.
  __device__ __forceinline__ uint2 pair_at(int position) const {
    return {entries[kTopChannels + position], entries[kTopChannels + position + 8]};
  }

 private:
  template <int kDirection>
  __device__ __forceinline__ static void push(uint16_t* first, uint32_t lowest, uint32_t mask) {
    uint32_t to = ptx::shared_address(first);
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) {
      ptx::push_to_shared_if<2 * kDirection>(
          to, lowest + 4 * TileTops::channel_at(place_of_bit(bit)), mask & 1U << bit);
    }
  }
#endif
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The weights of a lane's two channels of one round.
class GatheredRows {
 public:
  // Neighbouring rows of lanes load their 64-byte pieces in opposite orders, so that they never
  // meet in a bank, whichever channels they have. `first` is that of lane_start().
  __device__ __forceinline__ GatheredRows(uint64_t first, unsigned lane)
      : first_(first), lane_(lane) {}

  // `weight` is in PackOrder::kLanes, and starts at the block's first channel.
  __device__ static uint64_t lane_start(const uint4* weight, unsigned lane) {
    return reinterpret_cast<uintptr_t>(ptx::materialize(weight + lane % 8));
  }

  __device__ __forceinline__ void start_loading(uint2 entries) {
    load_each(entries, [](uint4& to, const uint4* from) { to = __ldg(from); });
  }
  __device__ __forceinline__ void start_loading_if(uint2 entries, bool wanted) {
    load_each(entries, [&](uint4& to, const uint4* from) { ptx::load_if(to, from, wanted); });
  }

  // Returns the entries.
  __device__ __forceinline__ uint2 arrange(uint32_t (&operand)[kWideWidth / 4]) {
    using warp_layers::word;
#pragma unroll
    for (int i = 0; i < kWideWidth / 4; ++i) {
      // PackOrder::kLanes swaps the pieces of odd channels.
      const bool swapped = (((i % 2 == 0 ? entries_.x : entries_.y) ^ lane_) & 4) != 0;
      operand[i] = swapped ? word(pieces_[i % 2][i / 8 ^ 1], i / 2 % 4)
                           : word(pieces_[i % 2][i / 8], i / 2 % 4);
    }
    return entries_;
  }

 private:
  template <class Load>
  __device__ __forceinline__ void load_each(uint2 entries, const Load& load) {
    entries_ = entries;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint64_t even = ptx::multiply_add_wide(i == 0 ? entries.x : entries.y,
                                                   kWideWidth * sizeof(uint16_t) / 4, first_);
#pragma unroll
      for (int p = 0; p < kWideWidth / 32; ++p)
        load(pieces_[i][p], reinterpret_cast<const uint4*>(even ^ p % 2 * 64) + p / 2 * 8);
    }
  }

  const uint64_t first_;
  const unsigned lane_;
  uint4 pieces_[2][kWideWidth / 32];
  uint2 entries_;
};

// The greatest of a lane's products in one of its two rows.
__device__ __forceinline__ float greatest_in_row(const float (&products)[32], int row) {
  float maxima[2] = {products[2 * row], products[2 * row + 1]};
#pragma unroll
  for (int i = 2; i < 16; ++i)
    maxima[i % 2] = fmaxf(maxima[i % 2], products[i / 2 * 4 + 2 * row + i % 2]);
  return fmaxf(maxima[0], maxima[1]);
}
#endif

}  // namespace tile_pairs
}  // namespace cuda
}  // namespace onecu
