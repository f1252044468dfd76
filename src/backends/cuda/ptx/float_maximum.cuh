#pragma once

namespace onecu {
namespace ptx {

// If `wanted`, raises a float in global memory to `value`, atomically and with no branch. Floats
// order as signed integers when positive, and in reverse as unsigned ones when negative.
__device__ __forceinline__ void raise_float(float* global, float value, bool wanted) {
  asm volatile(
      "{.reg .pred w, p, n; setp.ne.b32 w, %2, 0; setp.ge.and.s32 p|n, %1, 0, w;"
      "@p red.global.max.s32 [%0], %1; @n red.global.min.u32 [%0], %1;}" ::"l"(
          __cvta_generic_to_global(global)),
      "r"(__float_as_int(value)), "r"(int{wanted})
      : "memory");
}

}  // namespace ptx
}  // namespace onecu
