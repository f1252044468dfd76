// Short sequences that keep a condition in a predicate, where the compiler would spend a branch or
// a select on it.
#pragma once

#include <cstdint>

namespace onecu {
namespace ptx {

// Adds the value of the lane `distance` below, if there is one. A whole warp calls this.
__device__ __forceinline__ void add_from_lane_below(int& value, int distance) {
  asm volatile(
      "{.reg .pred p; .reg .b32 lower; shfl.sync.up.b32 lower|p, %0, %1, 0, 0xffffffff;"
      "@p add.s32 %0, %0, lower;}"
      : "+r"(value)
      : "r"(distance));
}

// If `wanted`, stores the low 16 bits of `value` at a shared_address(), which then moves by kStep.
template <int kStep>
__device__ __forceinline__ void push_to_shared_if(uint32_t& to, uint32_t value, uint32_t wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.shared.b16 [%0], %1; @p add.s32 %0, %0, %3;}"
      : "+r"(to)
      : "r"(value), "r"(wanted), "n"(kStep)
      : "memory");
}

// If `wanted`, raises the integer at a shared_address() to `value`, atomically.
__device__ __forceinline__ void raise_shared_if(uint32_t at, int value, bool wanted) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p red.shared.max.s32 [%0], %1;}" ::"r"(at),
               "r"(value), "r"(int{wanted})
               : "memory");
}

}  // namespace ptx
}  // namespace onecu
