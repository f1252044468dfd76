// How the fused point kernels share a ragged batch among blocks and merge their maxima.
#pragma once

#include <algorithm>

#include "backends/cuda/ptx/float_maximum.cuh"
#include "backends/point_mlp_args.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {

// CUDA's own, which the Tensor op of the same name would hide in a merged file.
using ::max;

// Rows `begin` up to `end` of one cloud.
struct CloudRun {
  int cloud;
  int begin;
  int end;
};

// The tile scheduler of the persistent kernels. It gives each block of the grid's x dimension an
// equal, contiguous share of the tiles, with no table to build. What is shared out is positions: a
// tile's position is its first row, plus kTileRows for each earlier cloud. Without that term, a
// thousand one-point clouds would all go to a few blocks. Positions must fit an int.
template <int kTileRows>
class CloudRuns {
 public:
  __device__ explicit CloudRuns(const Segments& segments) {
    const int64_t positions = count_positions(segments);
    low_ = static_cast<int>(positions * blockIdx.x / gridDim.x);
    high_ = static_cast<int>(positions * (blockIdx.x + 1) / gridDim.x);
    cloud_ = segments.find(low_, kTileRows);
  }

  // Moves to this block's part of its next cloud; false when there is none.
  __device__ bool next(const Segments& segments, CloudRun& run) {
    while (cloud_ < segments.count) {
      const int begin = static_cast<int>(segments.begin(cloud_));
      const int end = static_cast<int>(segments.end(cloud_));
      const int position = begin + cloud_ * kTileRows;
      if (position >= high_) break;
      run = {cloud_++, begin + whole_tiles(low_ - position),
             min(end, begin + whole_tiles(high_ - position))};
      if (run.begin < run.end) return true;
    }
    return false;
  }

  ONECU_HOST_DEVICE static int64_t count_positions(const Segments& segments) {
    return segments.rows + int64_t{kTileRows} * (segments.count - 1);
  }

  // More blocks than this would find no tile.
  static int useful_blocks(const Segments& segments, int64_t resident_blocks) {
    return static_cast<int>(
        std::min(resident_blocks, ceil_div(count_positions(segments), kTileRows)));
  }

 private:
  __device__ static int whole_tiles(int rows) {
    return (max(rows, 0) + kTileRows - 1) / kTileRows * kTileRows;
  }

  int low_;
  int high_;
  int cloud_;
};

// Whether PointMlpArgs::condition calls this launch off. Earlier kernels must have ended.
__device__ __forceinline__ bool is_called_off(const PointMlpArgs& args) {
  return args.condition != nullptr && __ldcg(args.condition) != args.expected;
}

// A maximum does not depend on the order, so results repeat bit for bit.
__device__ __forceinline__ void merge_maximum(const PointMlpArgs& args, int cloud, int channel,
                                              float value) {
  ptx::atomic_max(args.maxima + static_cast<int64_t>(cloud) * args.width + channel, value,
                  channel < args.width);
}

__device__ __forceinline__ void report_not_finite(const PointMlpArgs& args, int cloud) {
  merge_maximum(args, cloud, 0, INFINITY);
}

// The sum of `value` over the warp's lanes up to this one.
__device__ __forceinline__ int warp_inclusive_sum(int value) {
#pragma unroll
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const int lower = __shfl_up_sync(~0U, value, distance);
    if (threadIdx.x % 32 >= distance) value += lower;
  }
  return value;
}

}  // namespace cuda
}  // namespace onecu
