// Where a thread sits in the fragments of mma.sync and wgmma.
#pragma once

#include "backends/cuda/ptx/compiler_hints.cuh"

namespace onecu {
namespace cuda {

// Lane 4g + t holds rows g, g + 8, g + 16, ..., and columns 2t and 2t + 1 of every eight. These
// two functions give g and t.
__device__ __forceinline__ int lane_row() { return threadIdx.x % 32 / 4; }
__device__ __forceinline__ int lane_pair() { return threadIdx.x % 4; }

__device__ __forceinline__ int warp_index() { return ptx::warp_uniform(threadIdx.x / 32); }
__device__ __forceinline__ int warpgroup_index() { return ptx::warp_uniform(threadIdx.x / 128); }

// The first of this thread's two rows among the 64 of a wgmma. The second is eight further on.
__device__ __forceinline__ int wgmma_row() {
  return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
}

}  // namespace cuda
}  // namespace onecu
