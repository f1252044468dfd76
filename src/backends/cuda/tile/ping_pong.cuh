// The ping-pong schedule: a block's two warpgroups own the tensor cores alternately, warpgroup 0
// first, so that each one's epilogue runs during the other's products. It uses named barriers 1
// and 2. What a warpgroup writes before a release is visible to the other after its next acquire.
#pragma once

#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {

class PingPong {
 public:
  __device__ explicit PingPong(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup_ == 1) release();
  }
  __device__ ~PingPong() {
    if (warpgroup_ == 0) acquire();
  }

  __device__ void acquire() const { ptx::barrier_sync(1 + warpgroup_, kThreads); }
  __device__ void release() const { ptx::barrier_arrive(2 - warpgroup_, kThreads); }

  // Acquires the tensor cores, issues product(0) .. product(kSteps - 1), and releases them.
  template <int kSteps, class Product>
  __device__ __forceinline__ void issue(const Product& product) const {
    acquire();
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) product(step);
    ptx::wgmma_commit();
    release();
  }

  // The same, and then waits for the result.
  template <int kSteps, class Product>
  __device__ __forceinline__ void multiply(float (&accumulators)[64],
                                           const Product& product) const {
    issue<kSteps>(product);
    ptx::wgmma_wait(accumulators);
  }

 private:
  static constexpr int kThreads = 256;

  const int warpgroup_;
};

}  // namespace cuda
}  // namespace onecu
#endif
