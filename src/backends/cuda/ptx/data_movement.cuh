// Ways in which the operands of tensor cores move between registers and shared memory. All need
// sm_80, and the last two need sm_90a.
#pragma once

#include <cstdint>

#include "backends/cuda/ptx/cp_async.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace ptx {

// ReLU and rounding to a pair of halves, in one instruction. A NaN stays a NaN.
__device__ __forceinline__ uint32_t relu_to_halves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Loads a warp's 16 x 16 halves into the four registers of an A fragment. Lane l gives the address
// of row l % 16, column 8 * (l / 16).
__device__ __forceinline__ void ldmatrix(uint32_t* a, uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(from)
               : "memory");
}

// atomicAdd for one lane, without the code with which the compiler would combine a warp's calls.
__device__ __forceinline__ int add_to_shared(int& shared, int value) {
  asm volatile("atom.shared.add.s32 %0, [%1], %0;"
               : "+r"(value)
               : "r"(shared_address(&shared))
               : "memory");
  return value;
}

// Loads constant data, with no branch. Unless `wanted`, it leaves `to` as it is.
__device__ __forceinline__ void load_if(uint4& to, const uint4* global, bool wanted) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.v4.b32 {%0,%1,%2,%3}, [%4];}"
               : "+r"(to.x), "+r"(to.y), "+r"(to.z), "+r"(to.w)
               : "l"(global), "r"(int{wanted}));
}

// Loads constant data that is read only once, and so should take no room in L1.
__device__ __forceinline__ uint4 load_past_l1(const uint4* global) {
  uint4 to;
  asm volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "l"(global));
  return to;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The reverse of ldmatrix.
__device__ __forceinline__ void stmatrix(uint32_t to, const uint32_t* a) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(a[0]),
               "r"(a[1]), "r"(a[2]), "r"(a[3])
               : "memory");
}

// Makes this thread's writes to shared memory visible to wgmma, once a barrier has followed.
__device__ __forceinline__ void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
#endif

}  // namespace ptx
}  // namespace onecu
#endif
