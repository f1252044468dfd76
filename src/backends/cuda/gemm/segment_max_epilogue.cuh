// Runs a SegmentMaxEpilogue. Each warp reduces its rows with shuffles, and the results are merged
// by atomics, whose order cannot change a maximum. The bias and the activation preserve order, so
// they are applied after the reduction, once for each column.
#pragma once

#include "backends/cuda/gemm/half_gemm.cuh"
#include "backends/cuda/ptx/float_maximum.cuh"

namespace onecu {
namespace cuda {

template <>
struct EpilogueRunner<SegmentMaxEpilogue> {
  template <class Shape>
  __device__ __forceinline__ static void run(const SegmentMaxEpilogue& args,
                                             AccumulatorTile<Shape>& tile, TileOrigin origin,
                                             char* shared) {
    const int segment = args.segments.find(origin.row);
    if (args.segments.end(segment) >= origin.row + Shape::kRows) {
      reduce_whole_tile(args, tile, segment, origin.column, reinterpret_cast<float*>(shared));
    } else {
      reduce_each_segment(args, tile, origin);
    }
  }

 private:
  // The usual case, in which one segment owns all of the block's rows. The warps meet in shared
  // memory, so that a column needs only one atomic.
  template <class Shape>
  __device__ __forceinline__ static void reduce_whole_tile(const SegmentMaxEpilogue& args,
                                                           const AccumulatorTile<Shape>& tile,
                                                           int segment, int first_column,
                                                           float* warp_maxima) {
    static_assert(Shape::kColumns <= Shape::kThreads, "a thread finishes one column");
    float maxima[AccumulatorTile<Shape>::kPieces];
#pragma unroll
    for (int j = 0; j < tile.kPieces; ++j) maxima[j] = warp_max(tile, j, [](int) { return true; });
    __syncthreads();
    float* own = warp_maxima + Shape::warp_row() / Shape::kWarpRows * Shape::kColumns + lane_row();
#pragma unroll
    for (int j = 0; j < tile.kPieces; ++j) own[8 * tile.piece(j)] = maxima[j];
    __syncthreads();
    if (threadIdx.x >= Shape::kColumns) return;
    float maximum = warp_maxima[threadIdx.x];
#pragma unroll
    for (int warp = 1; warp < Shape::kWarpsDown; ++warp) {
      maximum = ptx::max_nan(maximum, warp_maxima[warp * Shape::kColumns + threadIdx.x]);
    }
    merge(args, segment, first_column + threadIdx.x, maximum);
  }

  // Otherwise each warp goes through the segments that own its rows.
  template <class Shape>
  __device__ __forceinline__ static void reduce_each_segment(const SegmentMaxEpilogue& args,
                                                             const AccumulatorTile<Shape>& tile,
                                                             TileOrigin origin) {
    int begin = origin.row + Shape::warp_row();
    const int warp_end = ::min(begin + Shape::kWarpRows, static_cast<int>(args.segments.rows));
    while (begin < warp_end) {
      const int segment = args.segments.find(begin);
      const int end = static_cast<int>(args.segments.end(segment));
      const auto in_segment = [&](int row) {
        return origin.row + row >= begin && origin.row + row < end;
      };
#pragma unroll
      for (int j = 0; j < tile.kPieces; ++j) {
        merge(args, segment, origin.column + 8 * tile.piece(j) + lane_row(),
              warp_max(tile, j, in_segment));
      }
      begin = end;
    }
  }

  // Returns the maximum of column lane_row() of the lane's piece j, over those of the warp's rows
  // that count. It is NaN if any of the values is not finite.
  template <class Shape, class Counts>
  __device__ __forceinline__ static float warp_max(const AccumulatorTile<Shape>& tile, int j,
                                                   const Counts& counts) {
    float maxima[8];
#pragma unroll
    for (int e = 0; e < 8; ++e) {
#pragma unroll
      for (int i = 0; i < tile.kRows; ++i) {
        const float x = tile.at[i][j][e];
        // x * 0 + x is x, except that it turns both infinities into NaN.
        const float value = counts(tile.row(i)) ? fmaf(x, 0.0F, x) : -INFINITY;
        maxima[e] = i == 0 ? value : ptx::max_nan(maxima[e], value);
      }
    }
    // In each round, a lane keeps half of its columns and trades the other half with a partner.
#pragma unroll
    for (int kept = 4; kept > 0; kept /= 2) {
      const bool keeps_upper = (lane_row() & kept) != 0;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (e >= kept) break;
        const float traded = keeps_upper ? maxima[e] : maxima[e + kept];
        maxima[e] = ptx::max_nan(keeps_upper ? maxima[e + kept] : maxima[e],
                                 __shfl_xor_sync(~0U, traded, 4 * kept));
      }
    }
    return maxima[0];
  }

  __device__ __forceinline__ static void merge(const SegmentMaxEpilogue& args, int segment,
                                               int column, float maximum) {
    const bool exists = column < args.width;
    const float value = activate_or_nan(args.activation, maximum + args.bias[exists ? column : 0]);
    ptx::atomic_max(args.maxima + int64_t{segment} * args.width + column, value, exists);
  }
};

}  // namespace cuda
}  // namespace onecu
