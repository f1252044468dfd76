// The product of wgmma.cuh for a B of 64 rows, with A in registers as mma_tf32 and mma_bf16 have
// it. Each takes 32 bytes of B's rows, and adds to 32 accumulators.
#pragma once

#include "backends/cuda/ptx/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

#define ONECU_D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ONECU_WGMMA_N64(types, options)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64" types                                        \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,"     \
               "%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, " options   \
               : ONECU_D4(0), ONECU_D4(4), ONECU_D4(8), ONECU_D4(12), ONECU_D4(16), ONECU_D4(20), \
                 ONECU_D4(24), ONECU_D4(28)                                                       \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b.bits()))

__device__ __forceinline__ void wgmma_tf32(float* d, uint4 a, MatrixDescriptor b) {
  ONECU_WGMMA_N64("k8.f32.tf32.tf32", "1, 1, 1;");
}

__device__ __forceinline__ void wgmma_bf16(float* d, uint4 a, MatrixDescriptor b) {
  ONECU_WGMMA_N64("k16.f32.bf16.bf16", "1, 1, 1, 0;");
}

#undef ONECU_D4
#undef ONECU_WGMMA_N64

}  // namespace ptx
}  // namespace onecu
#endif
