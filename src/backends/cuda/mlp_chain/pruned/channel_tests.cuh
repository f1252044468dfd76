// Which channels a step of finish_chain_tiles leaves open. Each bound is compared with the cloud's
// maximum so far, so the floors rise as tiles are finished.
#pragma once

#include "backends/cuda/mlp_chain/pruned/step_queue.cuh"
#include "backends/cuda/point_mlp/warp_layers.cuh"
#include "backends/cuda/ptx/float_maximum.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {
namespace chain_finish {

// A thread's four neighbours among kChannels channels, with what decides whether each is open.
class ChannelTests {
 public:
  static constexpr int kChannels = 4 * kStepThreads;

  __device__ ChannelTests(const PooledLayer& layer, const float* maxima, int width)
      : layer_(layer), maxima_(maxima), width_(width) {}

  // Starts the loads for the channels from `first`. The layer and the tops are padded to fours.
  __device__ __forceinline__ void load(const uint16_t* const (&tops)[kStepTiles], int first) {
    own_ = first + 4 * threadIdx.x;
    const unsigned four = min(own_, width_ - 1) / 4;
#pragma unroll
    for (int tile = 0; tile < kStepTiles; ++tile)
      tops_[tile] = __ldcg(reinterpret_cast<const uint2*>(tops[tile]) + four);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      channels_[i] = __ldg(reinterpret_cast<const float4*>(layer_.channels) + 2 * four + i);
#pragma unroll
    for (int i = 0; i < 4; ++i) floors_[i] = own_ + i < width_ ? __ldcg(maxima_ + own_ + i) : 0;
  }

  __device__ __forceinline__ void append_open(const float (&residuals)[kStepTiles], uint16_t* list,
                                              int& count) const {
    unsigned open[4];
    int total = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      open[i] = __ballot_sync(~0U, !is_closed(i, residuals) && own_ + i < width_);
      total += __popc(open[i]);
    }
    const unsigned lane = threadIdx.x % 32;
    int place = __shfl_sync(~0U, lane == 0 ? ptx::add_to_shared(count, total) : 0, 0);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (open[i] >> lane & 1) list[place + __popc(open[i] & ((1U << lane) - 1))] = own_ + i;
      place += __popc(open[i]);
    }
  }

 private:
  // Rounding keeps the order of sums, so the bias needs no margin. A bound that is NaN closes only
  // a channel that has reached the top of its clamp.
  __device__ __forceinline__ bool is_closed(int i, const float (&residuals)[kStepTiles]) const {
    const float4 pair = channels_[i / 2];
    const float norm = i % 2 == 0 ? pair.x : pair.z, bias = i % 2 == 0 ? pair.y : pair.w;
    float reach = -INFINITY;
#pragma unroll
    for (int tile = 0; tile < kStepTiles; ++tile) {
      const float2 tops = ptx::from_halves(i < 2 ? tops_[tile].x : tops_[tile].y);
      reach = ptx::max_nan(reach, (i % 2 == 0 ? tops.x : tops.y) + residuals[tile]);
    }
    return layer_.activation.upper_limit(fmaf(norm, reach, bias)) <= floors_[i];
  }

  const PooledLayer& layer_;
  const float* const maxima_;
  const int width_;
  int own_;             // The first of its channels.
  float4 channels_[2];  // Four PooledChannel.
  float floors_[4];
  uint2 tops_[kStepTiles];
};

}  // namespace chain_finish
}  // namespace cuda
}  // namespace onecu
#endif
