// Keeps a condition in a predicate, where the compiler would spend a branch or a select on it.
#pragma once

#include <cstdint>

namespace onecu {
namespace ptx {

// If `wanted`, stores the low 16 bits of `value` at a shared_address(), which then moves by kStep.
template <int kStep>
__device__ __forceinline__ void push_to_shared_if(uint32_t& to, uint32_t value, uint32_t wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.shared.b16 [%0], %1; @p add.s32 %0, %0, %3;}"
      : "+r"(to)
      : "r"(value), "r"(wanted), "n"(kStep)
      : "memory");
}

}  // namespace ptx
}  // namespace onecu
