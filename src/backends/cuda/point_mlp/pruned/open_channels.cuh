// The products of finish_tiles_wgmma: a tile in shared memory, as the B operand, times the weights
// of 64 listed channels, which are gathered into registers as the A operand. find_floors_wgmma
// multiplies every channel in the same way.
#pragma once

#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/warpgroup_layers.cuh"
#include "backends/cuda/ptx/elect.cuh"
#include "backends/cuda/ptx/predicated.cuh"

namespace onecu {
namespace cuda {
namespace wgmma_finish {

constexpr int kBlockChannels = 1024;  // The blocks of one blockIdx.z take this many channels.
[[gnu::unused]] constexpr int kRoundChannels = 64;
// It stands for a row past the end of a list.
[[gnu::unused]] constexpr uint32_t kNoChannel = kBlockChannels;

// A block's maxima for one cloud, in shared memory. They are integers of the floats' order, for
// which there is an atomic maximum.
struct BlockMaxima {
  int values[kBlockChannels];

  // Turns the bits of a float into such an integer, and back.
  __device__ static int flip(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ __forceinline__ void raise_if(uint32_t channel, float value, bool wanted) {
    ptx::raise_shared_if(ptx::shared_address(values) + channel * sizeof(int),
                         flip(__float_as_int(value)), wanted);
  }
#endif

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

// The channels that two neighbouring tiles leave open. They are much the same, so the tiles share
// one gather. Those of the smoother tile, which has fewer, lie at negative positions. Those that
// only the other one needs follow from position 0. A word of `counts` has the number of the first
// kind in its low half, and of the second in its high half.
struct OpenList {
  uint16_t channels[2 * kBlockChannels];

  __device__ static int first(int counts) { return -(counts & 0xffff); }
  __device__ static int end(int counts) { return counts >> 16; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // A whole warp calls this. Bit 4 odd + j of a mask is for channel `lowest` + 8 j + odd.
  __device__ __forceinline__ void add(int& counts, int lowest, uint32_t of_smoother,
                                      uint32_t of_either) {
    const uint32_t of_other = of_either & ~of_smoother;
    const int own = __popc(of_smoother) | __popc(of_other) << 16;
    const int total = __reduce_add_sync(~0U, own);
    const int earlier = ptx::elect_one() ? ptx::add_to_shared(counts, total) : 0;
    int through = own;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
      ptx::add_from_lane_below(through, distance);
    const int before = through - own + __reduce_add_sync(~0U, earlier);
    uint32_t down = ptx::shared_address(channels + kBlockChannels - 1 + first(before));
    uint32_t up = ptx::shared_address(channels + kBlockChannels + end(before));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t bit = 1U << i, channel = lowest + i % 4 * 8 + i / 4;
      ptx::push_to_shared_if<-2>(down, channel, of_smoother & bit);
      ptx::push_to_shared_if<2>(up, channel, of_other & bit);
    }
  }

  // The channels at `position` and eight further on, which a lane has in a round.
  __device__ __forceinline__ uint2 pair_at(int position, int end) const {
    const uint16_t* own = channels + kBlockChannels + position;
    return {position < end ? own[0] : kNoChannel, position < end - 8 ? own[8] : kNoChannel};
  }
#endif
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The weights of a lane's two channels of one round.
class GatheredRows {
 public:
  // `weight` is in PackOrder::kLanes. Neighbouring rows of lanes load their 64-byte pieces in
  // opposite orders, so that they never meet in a bank, whichever channels they have.
  __device__ __forceinline__ GatheredRows(const void* weight, unsigned lane)
      : first_(static_cast<const uint4*>(weight) +
               (kBlockChannels * blockIdx.z * (kWideWidth / 8) + lane % 8)),
        lane_(lane) {}

  // Only the first load fills the rows of kNoChannel too.
  __device__ __forceinline__ void start_loading(uint2 channels, bool is_first) {
    channels_ = channels;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t channel = i == 0 ? channels.x : channels.y;
      const uint32_t row = is_first ? channel % kBlockChannels : channel;
      const uint4* const even = first_ + row * uint64_t{kWideWidth / 8};
      const auto* const odd =
          reinterpret_cast<const uint4*>(reinterpret_cast<uintptr_t>(even) ^ 64);
#pragma unroll
      for (int p = 0; p < kWideWidth / 32; ++p) {
        const uint4* from = (p % 2 == 0 ? even : odd) + p / 2 * 8;
        if (is_first) pieces_[i][p] = __ldg(from);
        if (!is_first) ptx::load_if(pieces_[i][p], from, channel != kNoChannel);
      }
    }
  }

  // Returns the channels.
  __device__ __forceinline__ uint2 arrange(uint32_t (&operand)[kWideWidth / 4]) {
    using warp_layers::word;
#pragma unroll
    for (int i = 0; i < kWideWidth / 4; ++i) {
      // PackOrder::kLanes swaps the pieces of odd channels.
      const bool swapped = ((i % 2 == 0 ? channels_.x : channels_.y) ^ lane_ / 4) % 2 == 1;
      operand[i] = swapped ? word(pieces_[i % 2][i / 8 ^ 1], i / 2 % 4)
                           : word(pieces_[i % 2][i / 8], i / 2 % 4);
    }
    return channels_;
  }

 private:
  const uint4* const first_;
  const unsigned lane_;
  uint4 pieces_[2][kWideWidth / 32];
  uint2 channels_;
};

// Issues the products of gathered rows with a tile of 64 points in shared memory.
__device__ __forceinline__ void start_tile_product(float (&products)[32], const uint32_t* rows,
                                                   const char* tile) {
  ptx::wgmma_fence();
  warpgroup_layers::start_wide_product(products, rows,
                                       ptx::MatrixDescriptor::at(ptx::shared_address(tile)));
  ptx::wgmma_commit();
}

// The greatest products of the lane's two channels. Even lanes finish the first, and odd lanes the
// second.
class RowMaxima {
 public:
  __device__ __forceinline__ RowMaxima(uint2 channels, unsigned lane)
      : is_odd_(lane % 2 == 1),
        channel_(lane % 4 >= 2 ? kNoChannel : (is_odd_ ? channels.y : channels.x)) {}

  __device__ __forceinline__ void take(const float (&products)[32]) {
    float maxima[4] = {upper_, products[1], lower_, products[3]};
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      if (i != 1 && i != 3) maxima[i % 4] = fmaxf(maxima[i % 4], products[i]);
    }
    upper_ = fmaxf(maxima[0], maxima[1]), lower_ = fmaxf(maxima[2], maxima[3]);
  }

  // Calls raise(channel, maximum, wanted), which is wanted in one lane for each channel.
  template <class Raise>
  __device__ __forceinline__ void finish(const Raise& raise) const {
    float own =
        fmaxf(is_odd_ ? lower_ : upper_, __shfl_xor_sync(~0U, is_odd_ ? upper_ : lower_, 1));
    own = fmaxf(own, __shfl_xor_sync(~0U, own, 2));
    raise(channel_, own, channel_ != kNoChannel);
  }

 private:
  const bool is_odd_;
  const uint32_t channel_;
  float upper_ = -INFINITY, lower_ = -INFINITY;
};
#endif

}  // namespace wgmma_finish
}  // namespace cuda
}  // namespace onecu
