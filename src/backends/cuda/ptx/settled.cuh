#pragma once

#include <cstdint>

namespace onecu {
namespace ptx {

// Hides how a value was made, so that the compiler neither makes it anew nor makes it later.
__device__ __forceinline__ uint32_t settled(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

}  // namespace ptx
}  // namespace onecu
