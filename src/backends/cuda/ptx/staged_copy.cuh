// What a pipeline of copy groups needs beside copy_groups.cuh.
#pragma once

#include <cstdint>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace ptx {

// 4 bytes. Unless `wanted`, it writes zeros and reads nothing.
__device__ __forceinline__ void stage_one(uint32_t to, const float* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(wanted ? 4 : 0)
               : "memory");
}

// Before Hopper it does nothing. The address and the size are multiples of 16 bytes.
__device__ __forceinline__ void prefetch_run_to_l2(const void* global, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
#endif
}

}  // namespace ptx
}  // namespace onecu
#endif
