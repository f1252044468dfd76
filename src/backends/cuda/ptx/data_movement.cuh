// Conversions, prefetches and ways of filling shared memory, whose addresses are offsets into it.
// All need sm_80, and the last four sm_90a.
#pragma once

#include <cstdint>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace ptx {

// ReLU and rounding to a pair of halves, in one instruction. A NaN stays one.
__device__ __forceinline__ uint32_t relu_to_halves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ void prefetch(const void* global) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(global));
}

// Hides from the compiler how `pointer` was made, or it would make each nearby address anew.
template <class T>
__device__ __forceinline__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 bytes that passes through no register.
__device__ __forceinline__ void copy_async(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Makes this thread's writes to shared memory visible to wgmma, once a barrier has followed.
__device__ __forceinline__ void publish_to_wgmma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Stores a warp's 16 x 16 halves from an A operand's four registers. Lane l gives the address of
// row l % 16, column 8 * (l / 16).
__device__ __forceinline__ void store_matrix(uint32_t to, const uint32_t* a) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(a[0]),
               "r"(a[1]), "r"(a[2]), "r"(a[3])
               : "memory");
}

// The reverse.
__device__ __forceinline__ void load_matrix(uint32_t* a, uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(from)
               : "memory");
}

// Where the lane points in those two, for its warp's rows of a slab in the 128-byte swizzle, and
// the 16 columns from 16 * step.
__device__ __forceinline__ uint32_t matrix_in_slab(const void* slab, int step) {
  const int lane = threadIdx.x % 32;
  return shared_address(slab) + (threadIdx.x / 32 % 4 * 16 + lane % 16) * 128 +
         ((2 * step + lane / 16) ^ lane % 8) * 16;
}
#endif

}  // namespace ptx
}  // namespace onecu
#endif
