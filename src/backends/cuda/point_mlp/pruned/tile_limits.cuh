// The two sides of the comparison that decides what is pruned, for every tier; see tile_bounds.h.
#pragma once

#include <cuda_fp16.h>

#include "backends/cuda/tile/half_pairs.cuh"
#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

// Calls visit(k) for each channel of the points, in order. The loads of x, y and z can overlap.
template <class Visit>
__device__ __forceinline__ void for_each_tile_channel(int channels, const Visit& visit) {
#pragma unroll
  for (int k = 0; k < kLeastTileChannels; ++k) visit(k);
#pragma unroll 1
  for (int k = kLeastTileChannels; k < channels; ++k) visit(k);
}

// What a channel's slack takes from the channel and its cloud.
struct alignas(8) ChannelLimits {
  float floor;
  float inverse_norm;

  // Channels past the last get the last one's.
  __device__ static ChannelLimits load(const PointMlpArgs& args, const TileBounds& bounds,
                                       int cloud, int channel) {
    return {__ldg(args.maxima + static_cast<int64_t>(cloud) * args.width +
                  min(channel, args.width - 1)),
            __ldg(bounds.inverse_norms + min(channel, args.layers[args.depth - 1].out - 1))};
  }

  // A channel whose weights are all zero, such as a padded one, has the same value at every point.
  // An infinite floor prunes it from every tile.
  __device__ ChannelLimits closed_if_zero() const {
    return {inverse_norm == INFINITY ? INFINITY : floor, inverse_norm};
  }

  __device__ float slack(float top, float margin) const {
    return (floor - top) * inverse_norm - margin;
  }
};

// Returns an upper bound on |r| in both halves of a pair. `longest` holds the bits of |r| squared.
// Callers take maxima of such bits as unsigned integers, which keeps a NaN.
__device__ __forceinline__ uint32_t residual_limit(unsigned longest) {
  const float squared = __uint_as_float(longest) + kUnderflowMargin;
  return half_pair::kLowestBits *
         __half_as_ushort(__float2half_ru(kLengthMargin * squared * rsqrtf(squared)));
}

// Every thread of bound_tiles calls this first. Returns whether a block from this tile has work.
__device__ __forceinline__ bool start_bounding(const Tiles& tiles, int64_t first_tile) {
  if (blockIdx.x == 0 && threadIdx.x == 0) tiles.state->votes = 0;
  return first_tile < tiles.state->groups * kGroupTiles && tiles.state->gave_up == 0;
}

// The first few hundred tiles of a finish_tiles launch decide whether it goes on, so that little
// is wasted if it does not. One thread calls this for each. With more than `break_even_percent` of
// the channels open, the tier's dense kernel is faster.
__device__ __forceinline__ void vote_on_giving_up(const Tiles& tiles, int open, int channels,
                                                  int break_even_percent) {
  constexpr int kMargin = 1000;  // So that a few hard tiles cannot decide.
  const int vote = 100 * open / channels - break_even_percent;
  if (atomicAdd(&tiles.state->votes, vote) + vote > kMargin) tiles.state->gave_up = 1;
}

// For PruningCounter. One thread calls it for each list of channels that is multiplied.
__device__ __forceinline__ void count_products(const TileBounds& bounds, int tiles, int channels) {
  if (bounds.products_made == nullptr) return;
  atomicAdd(bounds.products_made, static_cast<unsigned long long>(tiles * kTilePoints * channels));
}

}  // namespace cuda
}  // namespace onecu
