// Workarounds that steer the compiler. Each returns its argument unchanged.
#pragma once

#include <cstdint>

namespace onecu {
namespace ptx {

// Hides how `pointer` was computed. Nearby addresses then become constant offsets from it, where
// the compiler would otherwise compute each from the start.
template <class T>
__device__ __forceinline__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// Makes the compiler compute a value here and keep it in registers, where it would otherwise delay
// the computation or repeat it at every use.
template <class T>
__device__ __forceinline__ T* materialize(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

__device__ __forceinline__ uint32_t materialize(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Copies a value to another register, in a kernel whose gridDim.y is 1. ptxas removes a plain copy,
// but it cannot know that this multiplication changes nothing.
__device__ __forceinline__ uint32_t forced_copy(uint32_t value) { return value * gridDim.y; }

// Tells the compiler that all lanes of the warp hold the same value, so that whatever is computed
// from it, such as a wgmma descriptor, can live in uniform registers.
__device__ __forceinline__ int warp_uniform(unsigned value) { return __shfl_sync(~0U, value, 0); }

}  // namespace ptx
}  // namespace onecu
