// Rounding to tf32, and the products of mma.cuh for an A that is already in fragment order.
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

// For a value that goes straight into a tf32 product. It adds half of tf32's last place, and the
// tensor core's truncation then completes the rounding. nearest_tf32 would cost two more moves.
__device__ __forceinline__ float round_for_tf32(float x) {
  constexpr uint32_t kSignAndExponent = 0xff800000;
  return fmaf(__uint_as_float(__float_as_uint(x) & kSignAndExponent), 1.0F / 2048, x);
}

#define ONECU_MMA(types)                                                                      \
  asm("mma.sync.aligned.m16n8" types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                        \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b[0]), "r"(b[1]))

// The mma_tf32 of mma.cuh, with A as (upper row, lower row) for one k, and then for another.
__device__ __forceinline__ void mma_tf32(float* d, uint4 a, const uint32_t* b) {
  ONECU_MMA("k8.row.col.f32.tf32.tf32.f32");
}

// The same, with a pair of bf16 values in the place of each value.
__device__ __forceinline__ void mma_bf16(float* d, uint4 a, const uint32_t* b) {
  ONECU_MMA("k16.row.col.f32.bf16.bf16.f32");
}

#undef ONECU_MMA

}  // namespace ptx
}  // namespace onecu
#endif
