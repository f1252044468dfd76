// Work that one lane does for its warp, on Hopper. ptxas knows that an elected lane is alone, so it
// adds no code to combine the lanes' atomics, or to issue their bulk copies in turn.
#pragma once

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

// A whole warp calls this. It is true in one lane, always the same.
__device__ __forceinline__ bool elect_one() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

}  // namespace ptx
}  // namespace onecu
#endif
