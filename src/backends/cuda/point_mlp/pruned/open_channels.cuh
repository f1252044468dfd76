// The products of finish_tiles_wgmma: a tile in shared memory, as the B operand, times the weights
// of 64 listed channels, which are gathered into registers as the A operand.
#pragma once

#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/warpgroup_layers.cuh"

namespace onecu {
namespace cuda {
namespace wgmma_finish {

constexpr int kBlockChannels = 1024;  // The blocks of one blockIdx.z take this many channels.
[[gnu::unused]] constexpr int kRoundChannels = 64;
// Plus a lane, it stands for a row past the end of a list.
[[gnu::unused]] constexpr uint32_t kNoChannel = kBlockChannels;

// A block's maxima for one cloud, in shared memory. They are integers of the floats' order, for
// which there is an atomic maximum.
struct BlockMaxima {
  int values[kBlockChannels + 32];  // The last 32 take what kNoChannel gives.

  // Turns the bits of a float into such an integer, and back.
  __device__ static int flip(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

  __device__ __forceinline__ void raise(uint32_t channel, float value) {
    atomicMax(&values[channel], flip(__float_as_int(value)));
  }

  // All threads of the block call these two.
  __device__ __forceinline__ void clear() {
#pragma unroll 1
    for (int i = threadIdx.x; i < kBlockChannels; i += blockDim.x) {
      values[i] = flip(__float_as_int(-INFINITY));
    }
  }
  __device__ __forceinline__ void merge_into(const PointMlpArgs& args, int cloud) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < kBlockChannels; i += blockDim.x) {
      const float maximum = __int_as_float(flip(values[i]));
      if (maximum != -INFINITY)
        merge_maximum(args, cloud, kBlockChannels * blockIdx.z + i, maximum);
    }
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The weights of a lane's two channels of one round.
class GatheredRows {
 public:
  // `weight` is in PackOrder::kLanes. Neighbouring rows of lanes load their 64-byte pieces in
  // opposite orders, so that they never meet in a bank, whichever channels they have.
  __device__ __forceinline__ explicit GatheredRows(const void* weight)
      : first_(static_cast<const uint4*>(weight) + kBlockChannels * blockIdx.z * (kWideWidth / 8) +
               lane_row() % 2 * 4 + lane_pair()) {}

  // The two halves of `channels` name them. Only the first load fills the rows of kNoChannel too.
  __device__ __forceinline__ void start_loading(uint32_t channels, bool is_first) {
    channels_ = channels;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t channel = channels >> 16 * i;
      const uint4* const even = first_ + channel % kBlockChannels * (kWideWidth / 8);
      const auto* const odd =
          reinterpret_cast<const uint4*>(reinterpret_cast<uintptr_t>(even) ^ 64);
#pragma unroll
      for (int p = 0; p < kWideWidth / 32; ++p) {
        const uint4* from = (p % 2 == 0 ? even : odd) + p / 2 * 8;
        if (is_first) pieces_[i][p] = __ldg(from);
        if (!is_first) ptx::load_if(pieces_[i][p], from, (channel & kNoChannel) == 0);
      }
    }
  }

  // Returns the channels.
  __device__ __forceinline__ uint32_t arrange(uint32_t (&operand)[kWideWidth / 4]) {
    using warp_layers::word;
#pragma unroll
    for (int i = 0; i < kWideWidth / 4; ++i) {
      // PackOrder::kLanes swaps the pieces of odd channels.
      const bool swapped = ((channels_ >> i % 2 * 16) ^ lane_row()) % 2 == 1;
      operand[i] = swapped ? word(pieces_[i % 2][i / 8 ^ 1], i / 2 % 4)
                           : word(pieces_[i % 2][i / 8], i / 2 % 4);
    }
    return channels_;
  }

 private:
  const uint4* const first_;
  uint4 pieces_[2][kWideWidth / 32];
  uint32_t channels_;
};

// Even lanes finish the first of the lane's two channels, and odd lanes the second.
__device__ __forceinline__ void merge_products(const float (&products)[32], uint32_t channels,
                                               BlockMaxima& block) {
  float maxima[4] = {products[0], products[1], products[2], products[3]};
#pragma unroll
  for (int i = 4; i < 32; ++i) maxima[i % 4] = fmaxf(maxima[i % 4], products[i]);
  const float upper = fmaxf(maxima[0], maxima[1]), lower = fmaxf(maxima[2], maxima[3]);
  const bool odd = threadIdx.x % 2 == 1;
  block.raise(odd ? channels >> 16 : channels & 0xffff,
              fmaxf(odd ? lower : upper, __shfl_xor_sync(~0U, odd ? upper : lower, 1)));
}
#endif

}  // namespace wgmma_finish
}  // namespace cuda
}  // namespace onecu
