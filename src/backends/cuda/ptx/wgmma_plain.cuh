// The products of wgmma.cuh for a B without a swizzle. Such a B is made of blocks of 8 x 8 halves,
// each 128 bytes in a row, so stmatrix needs only one address to write it.
#pragma once

#include "backends/cuda/ptx/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

// The strides are in bytes, to the block of the next eight columns of D, and of the next eight k.
template <int kOutputStride, int kInputStride>
struct PlainDescriptor {
  uint32_t low;

  __device__ static PlainDescriptor at(uint32_t address) {
    return {address >> 4 | kInputStride >> 4 << 16};
  }
  __device__ PlainDescriptor operator+(uint32_t bytes) const { return {low + (bytes >> 4)}; }
  __device__ uint64_t bits() const { return uint64_t{kOutputStride >> 4} << 32 | low; }
};

#define ONECU_D8(kind, i)                                                                     \
  kind(d[i]), kind(d[i + 1]), kind(d[i + 2]), kind(d[i + 3]), kind(d[i + 4]), kind(d[i + 5]), \
      kind(d[i + 6]), kind(d[i + 7])
#define ONECU_FIRST16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define ONECU_FIRST32 \
  ONECU_FIRST16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define ONECU_OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits())
#define ONECU_N64(kind, accumulate)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" ONECU_FIRST32           \
               "}, {%32,%33,%34,%35}, %36, " accumulate ", 1, 1, 0;"                          \
               : ONECU_D8(kind, 0), ONECU_D8(kind, 8), ONECU_D8(kind, 16), ONECU_D8(kind, 24) \
               : ONECU_OPERANDS)
#define ONECU_N80(kind, accumulate)                                                            \
  asm volatile("wgmma.mma_async.sync.aligned.m64n80k16.f32.f16.f16 {" ONECU_FIRST32            \
               ",%32,%33,%34,%35,%36,%37,%38,%39}, {%40,%41,%42,%43}, %44, " accumulate        \
               ", 1, 1, 0;"                                                                    \
               : ONECU_D8(kind, 0), ONECU_D8(kind, 8), ONECU_D8(kind, 16), ONECU_D8(kind, 24), \
                 ONECU_D8(kind, 32)                                                            \
               : ONECU_OPERANDS)

// In these two, `accumulate` must be a constant. Without it, `d` may be undefined.
template <int kOutputStride, int kInputStride>
__device__ __forceinline__ void wgmma(float (&d)[32], const uint32_t* a,
                                      PlainDescriptor<kOutputStride, kInputStride> b,
                                      bool accumulate) {
  if (accumulate) ONECU_N64("+f", "1");
  if (!accumulate) ONECU_N64("=f", "0");
}

template <int kOutputStride, int kInputStride>
__device__ __forceinline__ void wgmma(float (&d)[40], const uint32_t* a,
                                      PlainDescriptor<kOutputStride, kInputStride> b,
                                      bool accumulate) {
  if (accumulate) ONECU_N80("+f", "1");
  if (!accumulate) ONECU_N80("=f", "0");
}

// D += A B for a D of 64 columns, in pairs of halves. A row of a block of B is one value of k.
template <int kOutputStride, int kInputStride>
__device__ __forceinline__ void wgmma_halves(uint32_t (&d)[16], const uint32_t* a,
                                             PlainDescriptor<kOutputStride, kInputStride> b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f16.f16.f16 {" ONECU_FIRST16
               "}, {%16,%17,%18,%19}, %20, 1, 1, 1, 1;"
               : ONECU_D8("+r", 0), ONECU_D8("+r", 8)
               : ONECU_OPERANDS);
}

#undef ONECU_D8
#undef ONECU_FIRST16
#undef ONECU_FIRST32
#undef ONECU_OPERANDS
#undef ONECU_N64
#undef ONECU_N80

}  // namespace ptx
}  // namespace onecu
#endif
