// The blocks of a cluster, which can read each other's shared memory. Needs sm_90.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
namespace onecu {
namespace ptx {

// A barrier for all threads of the cluster, which also orders their accesses to shared memory.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// The place in block `rank` that `own` is in this one.
template <class T>
__device__ __forceinline__ T* in_block(int rank, T* own) {
  T* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(rank));
  return other;
}

}  // namespace ptx
}  // namespace onecu
#endif
