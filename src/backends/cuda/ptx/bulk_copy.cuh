// Hopper's copy engine, which moves a whole block from global to shared memory at one thread's
// request. wgmma may read the result without a proxy fence.
#pragma once

#include <cstdint>

#include "backends/cuda/ptx/cp_async.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace ptx {

// `barrier` lies in shared memory. A __syncthreads must come before other threads use it.
__device__ __forceinline__ void init_copy_barrier(uint64_t& barrier) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(
                   shared_address(&barrier))
               : "memory");
}

// One thread calls this. Both ends, and `bytes`, are multiples of 16.
__device__ __forceinline__ void start_bulk_copy(void* to, const void* from, int bytes,
                                                uint64_t& barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

// The same for one more block, which counts as part of the next start_bulk_copy.
__device__ __forceinline__ void add_bulk_copy(void* to, const void* from, int bytes,
                                              uint64_t& barrier) {
  asm volatile(
      "mbarrier.expect_tx.relaxed.cta.shared.b64 [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

// The other way, from shared memory. Its writers must have called fence_proxy_async().
__device__ __forceinline__ void start_bulk_store(void* to, const void* from, int bytes) {
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;" ::
          "l"(to),
      "r"(shared_address(from)), "r"(bytes)
      : "memory");
}

// After this, the shared memory of this thread's stores may be given up.
__device__ __forceinline__ void wait_until_bulk_stores_are_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// One thread calls this. `global` and `bytes` are multiples of 16.
__device__ __forceinline__ void bulk_prefetch_to_l2(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

// Waits for copy number `index` of those that use `barrier`.
__device__ __forceinline__ void wait_for_bulk_copy(uint64_t& barrier, int index) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra again;}" ::"r"(shared_address(&barrier)),
      "r"(index % 2)
      : "memory");
}

}  // namespace ptx
}  // namespace onecu
#endif
