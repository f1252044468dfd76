#pragma once

#include <cstdint>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace ptx {

// The nearest tf32 number. Tensor cores would cut the low bits off, which shrinks every sum.
__device__ __forceinline__ float nearest_tf32(float x) {
  uint32_t bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return __uint_as_float(bits);
}

}  // namespace ptx
}  // namespace onecu
#endif
