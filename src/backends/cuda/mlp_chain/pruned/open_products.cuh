// The products of finish_chain_tiles. The last layer's input lies in shared memory, as wgmma's B
// operand, and the weights of 64 listed channels at a time are gathered into registers, as its A.
// The tensor cores give the same bits with the operands either way round.
#pragma once

#include "backends/chain_bounds.h"
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/ptx/float_maximum.cuh"
#include "backends/cuda/ptx/wgmma.cuh"
#include "backends/cuda/tile/swizzle.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {
namespace chain_finish {

constexpr int kRoundChannels = 64;

// For up to kKTiles k-tiles of inputs, and kPoints points.
template <int kKTiles, int kPoints>
class OpenProducts {
 public:
  // `points` is the address of [k_tiles, kPoints, 64 inputs], in the 128-byte swizzle.
  __device__ OpenProducts(const PooledLayer& layer, int k_tiles, uint32_t points, float* maxima)
      : layer_(layer),
        k_tiles_(k_tiles),
        points_(ptx::MatrixDescriptor::at(points)),
        maxima_(maxima) {}

  // A warpgroup takes 64 of the `count` listed channels from `first`, then from first + `stride`,
  // and so on. The weights of a round are fetched during the round before.
  __device__ __forceinline__ void run(const uint16_t* list, int count, int first, int stride) {
    if (first >= count) return;
    Rows rows = rows_of(list, count, first);
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) start_loading(k, rows, min(k, k_tiles_ - 1));
    float d[kPoints / 2] = {};
#pragma unroll 1
    do {
      const bool is_wanted = lane_pair() < 2 && first + wgmma_row() + 8 * lane_pair() < count;
      const int channel = rows.channel;
      const float bias = __ldg(&layer_.channels[channel].bias);
      first += stride;
      const Rows next = rows_of(list, count, first);
      multiply(d, rows, next);
      ptx::atomic_max(maxima_ + channel, layer_.activation(row_maximum(d) + bias) + 0.0F,
                      is_wanted);
      rows = next;
    } while (first < count);
  }

 private:
  static constexpr int kInFlight = 4;  // The k-tiles whose loads can be under way.

  // A lane's two channels.
  struct Rows {
    uint32_t pieces[2];  // The first that the lane loads.
    int channel;         // The first of the two for an even lane, and the second for an odd one.
  };

  // Rows past the end of the list repeat its last channel.
  __device__ __forceinline__ Rows rows_of(const uint16_t* list, int count, int first) const {
    Rows rows;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = list[min(first + wgmma_row() + 8 * i, count - 1)];
      rows.pieces[i] = channel * k_tiles_ * 8 + threadIdx.x % 8;
      if (i == 0 || threadIdx.x % 2 == 1) rows.channel = channel;
    }
    return rows;
  }

  // Neighbouring g load the two halves of a k-tile in opposite orders, and so use different banks.
  __device__ __forceinline__ void start_loading(int slot, const Rows& rows, int k) {
    const auto* weights = reinterpret_cast<const uint4*>(layer_.rows);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      loaded_[slot][i / 2][i % 2] =
          ptx::load_past_l1(weights + (rows.pieces[i / 2] ^ i % 2 * 4) + 8 * k);
  }

  __device__ __forceinline__ void multiply(float (&d)[kPoints / 2], const Rows& rows,
                                           const Rows& next) {
    using warp_layers::word;
    uint32_t operands[2][16];
#pragma unroll
    for (int k = 0; k < kKTiles; ++k) {
      if (k > 0 && k >= k_tiles_) break;
      const int slot = k % kInFlight;
      if (k >= 2) ptx::wgmma_wait_for_earlier();
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        operands[k % 2][i] = lane_row() % 2 == 1 ? word(loaded_[slot][i % 2][i / 8 ^ 1], i / 2 % 4)
                                                 : word(loaded_[slot][i % 2][i / 8], i / 2 % 4);
      }
      ptx::pin_registers(operands[k % 2]);
      const bool is_of_this_round = k + kInFlight < kKTiles && k + kInFlight < k_tiles_;
      start_loading(slot, is_of_this_round ? rows : next, is_of_this_round ? k + kInFlight : slot);
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        ptx::wgmma(d, operands[k % 2] + 4 * step,
                   points_ + (k * kPoints * kSwizzledRowBytes + 32 * step), k + step > 0);
      }
      ptx::wgmma_commit();
    }
    ptx::wgmma_wait(d);
  }

  // Over all the points, for Rows::channel.
  __device__ __forceinline__ static float row_maximum(const float (&d)[kPoints / 2]) {
    float maxima[4] = {d[0], d[1], d[2], d[3]};
#pragma unroll
    for (int i = 4; i < kPoints / 2; ++i) maxima[i % 4] = fmaxf(maxima[i % 4], d[i]);
    const float upper = fmaxf(maxima[0], maxima[1]), lower = fmaxf(maxima[2], maxima[3]);
    const bool is_odd = threadIdx.x % 2 == 1;
    const float own =
        fmaxf(is_odd ? lower : upper, __shfl_xor_sync(~0U, is_odd ? upper : lower, 1));
    return fmaxf(own, __shfl_xor_sync(~0U, own, 2));
  }

  const PooledLayer& layer_;
  const int k_tiles_;
  const ptx::MatrixDescriptor points_;
  float* const maxima_;
  uint4 loaded_[kInFlight][2][2];
};

}  // namespace chain_finish
}  // namespace cuda
}  // namespace onecu
#endif
