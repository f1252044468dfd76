// The points of one chunk of a cloud, as a block of sort_into_tiles sees them: the grid that they
// are rounded to, and which of them are repeats.
#pragma once

#include <cstdint>

#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/ptx/compiler_hints.cuh"
#include "backends/cuda/tile/warp_reductions.cuh"
#include "backends/tile_args.h"

namespace onecu {
namespace cuda {
namespace tile_sort {

constexpr int kThreads = 1024;
// Thread t has point t + round * kThreads in each round.
constexpr int kRounds = kChunkPoints / kThreads;
[[gnu::unused]] constexpr int kGridSteps = 256;
static_assert(kRounds <= 32 && kChunkPoints <= 0x8000, "a bit a point, and 15 for an index");

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
// kAxes is 3 or 6. Axes past the last channel are zero.
template <int kAxes>
struct ChunkPoints {
  const float* values;
  int size;
  int channels;

  __device__ __forceinline__ bool has(int axis) const { return axis < 3 || axis < channels; }

  __device__ __forceinline__ void load(int index, float (&point)[kAxes]) const {
    const float* from =
        ptx::opaque(values) + static_cast<unsigned>((kAxes == 3 ? 3 : channels) * index);
#pragma unroll
    for (int k = 0; k < kAxes; ++k) point[k] = has(k) ? __ldg(from + k) : 0;
  }

  // The same for lanes whose points lie far apart, so that each load costs a cycle for each lane.
  __device__ __forceinline__ void gather(int index, float (&to)[kAxes]) const {
#if __CUDA_ARCH__ >= 800
    // Of three floats in a row, the first two or the last two are aligned for one load.
    if (kAxes == 3 || channels == kAxes) {
#pragma unroll
      for (int k = 0; k < kAxes; k += 3) {
        const float* from = values + static_cast<unsigned>(kAxes * index + k);
        const bool odd = reinterpret_cast<uintptr_t>(from) % sizeof(float2) != 0;
        const float2 two = __ldg(reinterpret_cast<const float2*>(from + odd));
        const float one = __ldg(from + (odd ? 0 : 2));
        to[k] = odd ? one : two.x, to[k + 1] = odd ? two.x : two.y, to[k + 2] = odd ? two.y : one;
      }
      return;
    }
#endif
    load(index, to);
  }
};

// The lowest of 32 values after `skipped` others, for a whole warp. None may be a NaN.
__device__ __forceinline__ float lowest_but(int skipped, const float* values) {
  const int lane = threadIdx.x % 32;
  int lower = 0;
#pragma unroll 8
  for (int i = 0; i < 32; ++i)
    lower += values[i] < values[lane] || (values[i] == values[lane] && i < lane);
  return values[__ffs(__ballot_sync(~0U, lower == skipped)) - 1];
}

// A grid of kGridSteps along each axis, in shared memory. It is sized from a sample, and leaves out
// far outliers, which would leave the other points in one cell. x, y and z share one scale.
template <int kAxes>
struct SortGrid {
  float lows[2 * kAxes];  // Of each axis, and then of their negatives.
  float scales[kAxes];    // Steps for each unit.

  // All threads call this together. `scratch` has room for 2 * kAxes * 32 values.
  __device__ __forceinline__ void fit(const ChunkPoints<kAxes>& points, float* scratch) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    float point[kAxes];
    points.load((32 * lane + warp) * points.size / kThreads, point);
#pragma unroll
    for (int k = 0; k < 2 * kAxes; ++k) {
      const float low = least_among_lanes<32>(k < kAxes ? point[k] : -point[k % kAxes]);
      if (lane == 0) scratch[32 * k + warp] = fminf(low, INFINITY);
    }
    __syncthreads();
    // Each warp has sampled the whole chunk. The median of their boxes leaves out about one point
    // in 50 on each side, and is widened by half its size.
    if (warp < 2 * kAxes) {
      const float low = lowest_but(16, scratch + 32 * warp);
      const float size = -lowest_but(16, scratch + 32 * ((warp + kAxes) % (2 * kAxes))) - low;
      const float lowest = lowest_but(0, scratch + 32 * warp);
      if (lane == 0) lows[warp] = size > 0 ? fmaxf(lowest, low - size / 2) : lowest;
    }
    __syncthreads();
    if (threadIdx.x < kAxes) {
      const float size = lane < 3 ? fmaxf(extent(0), fmaxf(extent(1), extent(2))) : extent(lane);
      scales[lane] = size > 0 ? kGridSteps / size : 0;
    }
  }

  // A point outside the grid gets the nearest step.
  __device__ __forceinline__ unsigned step_of(float x, int axis) const {
    return min(__float2uint_rz((x - lows[axis]) * scales[axis]), kGridSteps - 1U);
  }

 private:
  __device__ float extent(int axis) const { return -lows[axis + kAxes] - lows[axis]; }
};

// A hash table of points in shared memory, which starts as zeros. An entry is part of the hash
// above the point's index.
struct RepeatTable {
  uint32_t* slots;
  int slot_count;

  // Enters point `index`, unless one with much the same hash is in the table. It returns the index
  // of that one, or else -1. In a crowded table a repeat may go unnoticed.
  template <int kAxes>
  __device__ __forceinline__ int find_or_enter(const float (&point)[kAxes], int index) const {
    constexpr int kProbes = 8;
    uint32_t hash = 0;
#pragma unroll
    for (const float x : point) {
      hash = (hash ^ __float_as_uint(x)) * 0x9e3779b1U;
      hash ^= hash >> 15;
    }
    const uint32_t entry = hash << 16 | 0x8000 | index;
    uint32_t found = 0;
#pragma unroll 1
    for (int probe = 0; probe < kProbes; ++probe) {
      hash = hash * 0x2c9277b5U + 1;
      found = atomicCAS(&slots[__umulhi(hash, slot_count)], 0, entry);
      if (found == 0 || (found ^ entry) < 0x8000) break;
    }
    return (found ^ entry) < 0x8000 ? static_cast<int>(found & 0x7fff) : -1;
  }
};

template <int kAxes>
__device__ __forceinline__ bool same_bits(const float (&a)[kAxes], const float (&b)[kAxes]) {
  bool same = true;
#pragma unroll
  for (int k = 0; k < kAxes; ++k) same &= __float_as_uint(a[k]) == __float_as_uint(b[k]);
  return same;
}
#endif

}  // namespace tile_sort
}  // namespace cuda
}  // namespace onecu
