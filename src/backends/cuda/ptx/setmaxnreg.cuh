// Moves registers between the warpgroups of a block. Each sets the count for each of its threads.
#pragma once

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

template <int kCount>
__device__ __forceinline__ void shrink_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ __forceinline__ void grow_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace ptx
}  // namespace onecu
#endif
