// Workarounds that steer the compiler. None changes a value.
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

// Ends a basic block with a loop that never repeats, in a kernel whose gridDim.y is 1. ptxas
// would otherwise move arithmetic across the waits of a long, unrolled series of wgmma, until it
// ran out of registers. Calls on one path need different numbers, or ptxas sees from the first that
// the others do nothing.
__device__ __forceinline__ void end_basic_block(int number) {
  asm volatile(
      "{.reg .pred p; setp.eq.u32 p, %0, %1; again: @p st.volatile.shared.u32 [%0], %0; @p bra.uni "
      "again;}" ::"r"(gridDim.y),
      "r"(number + 2)
      : "memory");
}

// Tells the compiler that all lanes of the warp hold the same value, so that whatever is computed
// from it, such as a wgmma descriptor, can live in uniform registers.
__device__ __forceinline__ int warp_uniform(unsigned value) { return __shfl_sync(~0U, value, 0); }

// The same for a block's shared memory. Without a real shuffle, ptxas would work out its address
// anew at every use.
template <class Shared>
__device__ __forceinline__ Shared& at_uniform_address(Shared* shared) {
  const auto own = static_cast<unsigned>(__cvta_generic_to_shared(shared)) + threadIdx.x % 32;
  return *static_cast<Shared*>(__cvta_shared_to_generic(warp_uniform(own)));
}

}  // namespace ptx
}  // namespace onecu
