// The two sides of the comparison that decides what is pruned, for every tier; see tile_bounds.h.
#pragma once

#include <cuda_fp16.h>

#include "backends/cuda/tile/half_pairs.cuh"
#include "backends/tile_bounds.h"

namespace onecu {
namespace cuda {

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

// For PruningCounter. One thread calls it for each list of channels that is multiplied.
__device__ __forceinline__ void count_products(const TileBounds& bounds, int tiles, int channels) {
  if (bounds.products_made == nullptr) return;
  atomicAdd(bounds.products_made, static_cast<unsigned long long>(tiles * kTilePoints * channels));
}

}  // namespace cuda
}  // namespace onecu
