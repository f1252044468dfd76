#pragma once

namespace onecu {
namespace ptx {

// The device side of programmatic dependent launch (PDL). It waits until the kernels before this
// one have finished and their writes are visible, and then lets the next kernel start. After an
// ordinary launch it returns at once.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace ptx
}  // namespace onecu
