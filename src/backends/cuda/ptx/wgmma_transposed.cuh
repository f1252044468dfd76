// The products of wgmma.cuh for operands that lie the other way round in shared memory: each row
// there is one k, and its 64 halves are 64 values of m or n. The next 16 values of k are therefore
// 2,048 bytes on.
#pragma once

#include "backends/cuda/ptx/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

struct TransposedDescriptor {
  MatrixDescriptor fields;

  // `slab_bytes` leads from the first 64 values of n to the next.
  __device__ static TransposedDescriptor at(uint32_t address, uint32_t slab_bytes) {
    return {{address >> 4 | slab_bytes >> 4 << 16}};
  }
  __device__ TransposedDescriptor step(int steps) const { return {fields + steps * 2048}; }
};

#define ONECU_D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ONECU_D8(i) ONECU_D4(i), ONECU_D4(i + 4)
#define ONECU_D32(i) ONECU_D8(i), ONECU_D8(i + 8), ONECU_D8(i + 16), ONECU_D8(i + 24)
#define ONECU_EIGHT "%0,%1,%2,%3,%4,%5,%6,%7"
#define ONECU_THIRTY_TWO                                                                     \
  ONECU_EIGHT                                                                                \
  ",%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%" \
  "30,%31"
#define ONECU_SIXTY_FOUR                                                                       \
  ONECU_THIRTY_TWO                                                                             \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%" \
  "54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define ONECU_WGMMA(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 "

// Each of these adds to D. In the first two, A is in four registers.
__device__ __forceinline__ void wgmma(float (&d)[8], const uint32_t* a, TransposedDescriptor b) {
  asm volatile(ONECU_WGMMA(16) "{" ONECU_EIGHT "}, {%8,%9,%10,%11}, %12, 1, 1, 1, 1;"
               : ONECU_D8(0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.fields.bits()));
}

__device__ __forceinline__ void wgmma(float (&d)[32], const uint32_t* a, TransposedDescriptor b) {
  asm volatile(ONECU_WGMMA(64) "{" ONECU_THIRTY_TWO "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
               : ONECU_D32(0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.fields.bits()));
}

__device__ __forceinline__ void wgmma(float (&d)[4], TransposedDescriptor a, MatrixDescriptor b) {
  asm volatile(ONECU_WGMMA(8) "{%0,%1,%2,%3}, %4, %5, 1, 1, 1, 1, 0;"
               : ONECU_D4(0)
               : "l"(a.fields.bits()), "l"(b.bits()));
}

__device__ __forceinline__ void wgmma(float (&d)[8], TransposedDescriptor a,
                                      TransposedDescriptor b) {
  asm volatile(ONECU_WGMMA(16) "{" ONECU_EIGHT "}, %8, %9, 1, 1, 1, 1, 1;"
               : ONECU_D8(0)
               : "l"(a.fields.bits()), "l"(b.fields.bits()));
}

__device__ __forceinline__ void wgmma(float (&d)[32], TransposedDescriptor a,
                                      TransposedDescriptor b) {
  asm volatile(ONECU_WGMMA(64) "{" ONECU_THIRTY_TWO "}, %32, %33, 1, 1, 1, 1, 1;"
               : ONECU_D32(0)
               : "l"(a.fields.bits()), "l"(b.fields.bits()));
}

__device__ __forceinline__ void wgmma(float (&d)[64], TransposedDescriptor a,
                                      TransposedDescriptor b) {
  asm volatile(ONECU_WGMMA(128) "{" ONECU_SIXTY_FOUR "}, %64, %65, 1, 1, 1, 1, 1;"
               : ONECU_D32(0), ONECU_D32(32)
               : "l"(a.fields.bits()), "l"(b.fields.bits()));
}

#undef ONECU_D4
#undef ONECU_D8
#undef ONECU_D32
#undef ONECU_EIGHT
#undef ONECU_THIRTY_TWO
#undef ONECU_SIXTY_FOUR
#undef ONECU_WGMMA

// Rounds to a pair of halves. What is too large becomes the largest half, and a NaN stays a NaN.
__device__ __forceinline__ uint32_t to_clipped_halves(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace ptx
}  // namespace onecu
#endif
