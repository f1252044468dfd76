// The two sides of the comparison that decides a skip, for every tier; see tile_bounds.h.
#pragma once

#include <cuda_fp16.h>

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

  // A row of zeros, as all padding is, gives the same at every point: no tile passes its floor.
  __device__ ChannelLimits closed_if_zero() const {
    return {inverse_norm == INFINITY ? INFINITY : floor, inverse_norm};
  }

  __device__ float slack(float top, float margin) const {
    return (floor - top) * inverse_norm - margin;
  }
};

// An upper bound on |r| as a pair of halves, from the bits of its square as it was summed. Those
// order as the values do, with NaN on top.
__device__ __forceinline__ uint32_t residual_limit(unsigned longest) {
  const float squared = __uint_as_float(longest) + kUnderflowMargin;
  return 0x10001U * __half_as_ushort(__float2half_ru(kLengthMargin * squared * rsqrtf(squared)));
}

}  // namespace cuda
}  // namespace onecu
