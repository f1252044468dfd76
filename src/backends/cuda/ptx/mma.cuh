// A warp's matrix product from Ampere on, with fp16 operands and fp32 accumulators, and arithmetic
// on the pairs of halves that its operands come in.
#pragma once

#include <cstdint>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace ptx {

// D = A B' + C, for A of 16 x 16 and B of 8 x 16. Lane 4g + t holds columns 2t and 2t + 1 of rows g
// and g + 8 of D. Of A it holds the same, then the same 8 columns on; of B, those of row g alone.
__device__ __forceinline__ void mma(float (&d)[4], const uint32_t* a, uint32_t b0, uint32_t b1,
                                    const float* c) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9},"
      "{%10,%11,%12,%13};"
      : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "f"(c[0]), "f"(c[1]),
        "f"(c[2]), "f"(c[3]));
}

// The same for A of 16 x 8 and B of 8 x 8, with C and D in halves too.
__device__ __forceinline__ uint2 mma_halves(uint2 a, uint32_t b, uint2 c) {
  uint2 d;
  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3}, {%4}, {%5,%6};"
      : "=r"(d.x), "=r"(d.y)
      : "r"(a.x), "r"(a.y), "r"(b), "r"(c.x), "r"(c.y));
  return d;
}

// D += A B' for tf32 operands of 8 columns, from two values each of rows g and g + 8 of A and of
// row g of B. The low 13 bits of a value are ignored.
__device__ __forceinline__ void mma_tf32(float (&d)[4], const float* upper, const float* lower,
                                         const float* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9},"
      "{%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(__float_as_uint(upper[0])), "r"(__float_as_uint(lower[0])),
        "r"(__float_as_uint(upper[1])), "r"(__float_as_uint(lower[1])), "r"(__float_as_uint(b[0])),
        "r"(__float_as_uint(b[1])));
}

// The same for bf16 operands of 16 columns, from two pairs each.
__device__ __forceinline__ void mma_bf16(float (&d)[4], const uint32_t* upper,
                                         const uint32_t* lower, const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9},"
      "{%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(b[0]), "r"(b[1]));
}

__device__ __forceinline__ uint32_t to_bf16_pair(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// a * b + c, rounded once.
__device__ __forceinline__ uint32_t fma_halves(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// 0xffff for each half of `a` that is greater than that of `b`; 0 if either is a NaN.
__device__ __forceinline__ uint32_t greater_halves(uint32_t a, uint32_t b) {
  uint32_t mask;
  asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return mask;
}

// The greatest of each half of three pairs that have been through a ReLU; NaN if any is one.
__device__ __forceinline__ uint32_t max_relu_halves(uint32_t a, uint32_t b, uint32_t c) {
#if __CUDA_ARCH__ == 900
  return __vimax3_u16x2(a, b, c);
#else
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(c));
  return a;
#endif
}

__device__ __forceinline__ uint32_t to_halves_toward_zero(float low, float high) {
  uint32_t pair;
  asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Rounds to nearest, but never past 65504. A NaN stays a NaN.
__device__ __forceinline__ uint32_t to_finite_halves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Within a few units in the last place. A subnormal number counts as zero.
__device__ __forceinline__ float rough_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float2 from_halves(uint32_t pair) {
  float2 result;
  asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(result.x), "=f"(result.y)
      : "r"(pair));
  return result;
}

}  // namespace ptx
}  // namespace onecu
#endif
