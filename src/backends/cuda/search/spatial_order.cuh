// A block sorts one cloud along a Morton curve, so that a run of points fills a small box.
#pragma once

#include "backends/cuda/search/search_warps.cuh"

namespace onecu {
namespace cuda {
namespace search {

// A bounding box. It ignores NaN.
struct Box {
  __device__ static Box empty() {
    return {{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}};
  }

  template <class Point>
  __device__ void include(const Point& point) {
    include(point, point);
  }

  template <class Point>
  __device__ void include(const Point& least, const Point& most) {
    low = {fminf(low.x, least.x), fminf(low.y, least.y), fminf(low.z, least.z)};
    high = {fmaxf(high.x, most.x), fmaxf(high.y, most.y), fmaxf(high.z, most.z)};
  }

  __device__ Box of_warp() const {
    Box box = *this;
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
      const auto other = [step](const float3& own) {
        return float3{__shfl_xor_sync(kWholeWarp, own.x, step),
                      __shfl_xor_sync(kWholeWarp, own.y, step),
                      __shfl_xor_sync(kWholeWarp, own.z, step)};
      };
      box.include(other(box.low), other(box.high));
    }
    return box;
  }

  // The whole block calls this, with room in shared memory for a box from each warp.
  __device__ Box of_block(Box* boxes) const {
    const Box own = of_warp();
    const unsigned lane = threadIdx.x % 32;
    if (lane == 0) boxes[threadIdx.x / 32] = own;
    __syncthreads();
    return boxes[lane < blockDim.x / 32 ? lane : 0].of_warp();
  }

  // Rounding keeps order, so this is at most the rounded squared_distance of any point inside.
  template <class Point>
  __device__ float squared_distance_to(const Point& point) const {
    return squared_length(fmaxf(fmaxf(low.x - point.x, point.x - high.x), 0.0F),
                          fmaxf(fmaxf(low.y - point.y, point.y - high.y), 0.0F),
                          fmaxf(fmaxf(low.z - point.z, point.z - high.z), 0.0F));
  }

  float3 low, high;
};

// The cell of `point` when `box` is halved `bits` times, each time across its longest side.
__device__ __forceinline__ int cell_of(float3 point, const Box& box, int bits) {
  point = {point.x - box.low.x, point.y - box.low.y, point.z - box.low.z};
  float3 side{box.high.x - box.low.x, box.high.y - box.low.y, box.high.z - box.low.z};
  int cell = 0;
  const auto halve = [&cell](float& length, float& position) {
    length *= 0.5F;
    const bool is_upper = position >= length;
    if (is_upper) position -= length;
    cell = 2 * cell + is_upper;
  };
  for (int bit = 0; bit < bits; ++bit) {
    if (side.x >= side.y && side.x >= side.z) {
      halve(side.x, point.x);
    } else if (side.y >= side.z) {
      halve(side.y, point.y);
    } else {
      halve(side.z, point.z);
    }
  }
  return cell;
}

// Writes each point as x, y, z and the bits of its index. The order within a cell varies from run
// to run. The whole block calls this, and may then read `sorted`.
template <int kBits>
__device__ void sort_into_cells(const float* xyz, int size, float4* sorted) {
  constexpr int kCells = 1 << kBits;
  __shared__ Box boxes[32];
  __shared__ int starts[kCells];
  __shared__ int warp_totals[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  Box box = Box::empty();
  for (int i = threadIdx.x; i < size; i += blockDim.x) box.include(load_point(xyz, i));
  for (int cell = threadIdx.x; cell < kCells; cell += blockDim.x) starts[cell] = 0;
  box = box.of_block(boxes);

  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    atomicAdd(&starts[cell_of(load_point(xyz, i), box, kBits)], 1);
  }
  __syncthreads();

  // An exclusive prefix sum, in which each thread owns a run of cells.
  const int run = (kCells - 1) / blockDim.x + 1;
  const int first = threadIdx.x * run, end = min(first + run, kCells);
  int own = 0;
  for (int cell = first; cell < end; ++cell) own += starts[cell];
  int total = own;
  for (int step = 1; step < 32; step *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, total, step);
    if (lane >= step) total += earlier;
  }
  if (lane == 31) warp_totals[warp] = total;
  __syncthreads();
  int start = total - own;
  for (int earlier = 0; earlier < warp; ++earlier) start += warp_totals[earlier];
  for (int cell = first; cell < end; ++cell) {
    const int count = starts[cell];
    starts[cell] = start;
    start += count;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    const float3 point = load_point(xyz, i);
    sorted[atomicAdd(&starts[cell_of(point, box, kBits)], 1)] = {point.x, point.y, point.z,
                                                                 __int_as_float(i)};
  }
  __syncthreads();
}

}  // namespace search
}  // namespace cuda
}  // namespace onecu
