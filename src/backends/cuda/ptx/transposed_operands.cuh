// The forms of wgmma, ldmatrix and stmatrix that transpose an operand on its way.
#pragma once

#include "backends/cuda/ptx/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

// Which index of an operand runs along its rows of 64 halves in shared memory. With kMn, the next
// 16 values of k lie 16 rows further on.
enum class Major { kK, kMn };

#define ONECU_D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ONECU_D16(i) ONECU_D4(i), ONECU_D4(i + 4), ONECU_D4(i + 8), ONECU_D4(i + 12)
#define ONECU_FIRST32                                                                      \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
  "%24,%25,%26,%27,%28,%29,%30,%31"

template <Major kA, Major kB>
__device__ __forceinline__ void wgmma_ordered(float (&d)[32], MatrixDescriptor a,
                                              MatrixDescriptor b, bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %34, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" ONECU_FIRST32
      "}, %32, %33, p, 1, 1, %35, %36;}"
      : ONECU_D16(0), ONECU_D16(16)
      : "l"(a.bits()), "l"(b.bits()), "r"(int{accumulate}), "n"(int{kA == Major::kMn}),
        "n"(int{kB == Major::kMn}));
}

template <Major kA, Major kB>
__device__ __forceinline__ void wgmma_ordered(float (&d)[64], MatrixDescriptor a,
                                              MatrixDescriptor b, bool accumulate) {
  static_assert(kB == Major::kK, "a MatrixDescriptor has no stride to a second 64 columns");
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %66, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" ONECU_FIRST32
      ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,"
      "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, %64, %65, p, 1, 1, %67, 0;}"
      : ONECU_D16(0), ONECU_D16(16), ONECU_D16(32), ONECU_D16(48)
      : "l"(a.bits()), "l"(b.bits()), "r"(int{accumulate}), "n"(int{kA == Major::kMn}));
}

#undef ONECU_D4
#undef ONECU_D16
#undef ONECU_FIRST32

// Four matrices of 8 x 8 halves. Lane l gives the address of row l % 8 of matrix l / 8, and lane
// 4g + t holds rows 2t and 2t + 1 of column g of each.
__device__ __forceinline__ void ldmatrix_transposed(uint32_t* a, uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(from)
               : "memory");
}

__device__ __forceinline__ void stmatrix_transposed(uint32_t to, const uint32_t* a) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(to),
               "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])
               : "memory");
}

}  // namespace ptx
}  // namespace onecu
#endif
