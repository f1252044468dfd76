// Gives the tensor cores to a block's two warpgroups alternately, warpgroup 0 first, so that each
// one's other work hides behind the other's products.
#pragma once

#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {

class PingPong {
 public:
  __device__ explicit PingPong(int group) : group_(group) {
    if (group_ == 1) pass();
  }
  __device__ ~PingPong() {
    if (group_ == 0) take();
  }

  __device__ void take() const { ptx::barrier_wait(1 + group_, kBothGroups); }
  __device__ void pass() const { ptx::barrier_arrive(2 - group_, kBothGroups); }

  // Issues product(0) .. product(kSteps - 1) in one turn.
  template <int kSteps, class Product>
  __device__ __forceinline__ void start(const Product& product) const {
    take();
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) product(step);
    ptx::wgmma_commit();
    pass();
  }

  // The same, and waits for their result.
  template <int kSteps, class Product>
  __device__ __forceinline__ void multiply(float (&sums)[64], const Product& product) const {
    start<kSteps>(product);
    ptx::wgmma_wait(sums);
  }

 private:
  static constexpr int kBothGroups = 256;

  const int group_;
};

}  // namespace cuda
}  // namespace onecu
#endif
