// The 128-byte swizzle of shared memory, which wgmma reads, and which keeps ldmatrix free of bank
// conflicts. A row has 64 halves in eight pieces of 16 bytes, and stores piece p at p ^ row % 8.
#pragma once

#include <cstdint>

#include "backends/cuda/ptx/cp_async.cuh"

namespace onecu {
namespace cuda {

constexpr int kSwizzledRowBytes = 128;

__device__ __forceinline__ int swizzled_offset(int row, int piece) {
  return row * kSwizzledRowBytes + (piece ^ row % 8) * 16;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// The address that this lane gives to ldmatrix or stmatrix, for its warp's 16 of the 64 rows at
// `slab`, and the 16 columns from 16 * step.
__device__ __forceinline__ uint32_t fragment_in_slab(const void* slab, int step) {
  const int lane = threadIdx.x % 32;
  return ptx::shared_address(slab) + (threadIdx.x / 32 % 4 * 16 + lane % 16) * kSwizzledRowBytes +
         ((2 * step + lane / 16) ^ lane % 8) * 16;
}
#endif

}  // namespace cuda
}  // namespace onecu
