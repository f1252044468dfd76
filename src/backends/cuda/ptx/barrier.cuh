// Barriers among some of a block's threads.
#pragma once

#include <cstdint>

namespace onecu {
namespace ptx {

// Barrier 0 is __syncthreads. `threads` counts those that wait and those that only arrive.
__device__ __forceinline__ void barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

}  // namespace ptx
}  // namespace onecu
