// The product of wgmma.cuh for a B of 32, 64 or 96 rows.
#pragma once

#include "backends/cuda/ptx/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

#define ONECU_D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ONECU_D16(i) ONECU_D4(i), ONECU_D4(i + 4), ONECU_D4(i + 8), ONECU_D4(i + 12)
#define ONECU_FIRST16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define ONECU_SECOND16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define ONECU_THIRD16 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"

__device__ __forceinline__ void wgmma(float (&d)[16], MatrixDescriptor a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %18, 0;"
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {" ONECU_FIRST16
      "}, %16, %17, p, 1, 1, 0, 0;}"
      : ONECU_D16(0)
      : "l"(a.bits()), "l"(b.bits()), "r"(int{accumulate}));
}

__device__ __forceinline__ void wgmma(float (&d)[32], MatrixDescriptor a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %34, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" ONECU_FIRST16 ONECU_SECOND16
      "}, %32, %33, p, 1, 1, 0, 0;}"
      : ONECU_D16(0), ONECU_D16(16)
      : "l"(a.bits()), "l"(b.bits()), "r"(int{accumulate}));
}

__device__ __forceinline__ void wgmma(float (&d)[48], MatrixDescriptor a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %50, 0;"
      "wgmma.mma_async.sync.aligned.m64n96k16.f32.f16.f16 {" ONECU_FIRST16 ONECU_SECOND16
          ONECU_THIRD16 "}, %48, %49, p, 1, 1, 0, 0;}"
      : ONECU_D16(0), ONECU_D16(16), ONECU_D16(32)
      : "l"(a.bits()), "l"(b.bits()), "r"(int{accumulate}));
}

// A in four registers.
__device__ __forceinline__ void wgmma(float (&d)[16], const uint32_t* a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %21, 0;"
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {" ONECU_FIRST16
      "}, {%16,%17,%18,%19}, %20, p, 1, 1, 0;}"
      : ONECU_D16(0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "r"(int{accumulate}));
}

__device__ __forceinline__ void wgmma(float (&d)[48], const uint32_t* a, MatrixDescriptor b,
                                      bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %53, 0;"
      "wgmma.mma_async.sync.aligned.m64n96k16.f32.f16.f16 {" ONECU_FIRST16 ONECU_SECOND16
          ONECU_THIRD16 "}, {%48,%49,%50,%51}, %52, p, 1, 1, 0;}"
      : ONECU_D16(0), ONECU_D16(16), ONECU_D16(32)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "r"(int{accumulate}));
}

#undef ONECU_D4
#undef ONECU_D16
#undef ONECU_FIRST16
#undef ONECU_SECOND16
#undef ONECU_THIRD16

}  // namespace ptx
}  // namespace onecu
#endif
