#pragma once

#include "core/scalar.h"

namespace onecu {
namespace ptx {

// The greater of two floats, or NaN if either is one.
__device__ __forceinline__ float max_nan(float a, float b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return max_keeping_nan(a, b);
#endif
}

// If `wanted`, raises a float in global memory to `value`, atomically and with no branch. Floats
// order as signed integers when positive, and in reverse as unsigned ones when negative. A NaN
// whose sign bit is clear, as the GPU's own are, is above everything.
__device__ __forceinline__ void atomic_max(float* global, float value, bool wanted) {
  asm volatile(
      "{.reg .pred w, p, n; setp.ne.b32 w, %2, 0; setp.ge.and.s32 p|n, %1, 0, w;"
      "@p red.global.max.s32 [%0], %1; @n red.global.min.u32 [%0], %1;}" ::"l"(
          __cvta_generic_to_global(global)),
      "r"(__float_as_int(value)), "r"(int{wanted})
      : "memory");
}

// The same at a shared_address(), where a predicate would cost a branch. So both atomics run, and
// one of them with a value that changes nothing.
__device__ __forceinline__ void atomic_max_in_shared(uint32_t at, float value) {
  const int bits = __float_as_int(value), sign = bits >> 31;
  asm volatile("red.shared.max.s32 [%0], %1; red.shared.min.u32 [%0], %2;" ::"r"(at),
               "r"(bits & ~(sign & 0x7fffffff)), "r"(bits | ~sign)
               : "memory");
}

// The same for a `value` that is a NaN or not below zero.
__device__ __forceinline__ void atomic_max_not_negative(float* global, float value) {
  asm volatile("red.global.max.s32 [%0], %1;" ::"l"(__cvta_generic_to_global(global)),
               "r"(__float_as_int(value))
               : "memory");
}

}  // namespace ptx
}  // namespace onecu
