// The ring of shared memory through which a chain's weights stream, one k-tile of one chunk in each
// slot. One thread fills the slots in the order of their use, and every consumer warp reads each.
#pragma once

#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/mbarrier.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace onecu {
namespace cuda {

constexpr int kRingBarrierBytes = 16;  // A slot's "full" and "empty".

struct RingLayout {
  int slots;
  bool is_resident;  // Whether the slots hold all the weights, which are then copied only once.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int kSlotBytes>
class WeightRing {
 public:
  __device__ WeightRing(uint32_t data, uint32_t barriers, RingLayout layout)
      : data_(data),
        first_(ptx::MatrixDescriptor::at(data)),
        barriers_(barriers),
        layout_(layout) {}

  // All threads of the block must call this.
  __device__ void initialize(int consumer_warps) const {
    if (static_cast<int>(threadIdx.x) < layout_.slots) {
      ptx::mbarrier_init(full(threadIdx.x), 1);
      ptx::mbarrier_init(empty(threadIdx.x), consumer_warps);
      ptx::fence_proxy_async();
    }
    __syncthreads();
  }

  __device__ __forceinline__ void fill_next(const void* weights) {
    ptx::mbarrier_wait(empty(slot_), parity_ ^ 1);
    ptx::bulk_copy(data_ + slot_ * kSlotBytes, weights, kSlotBytes, full(slot_));
    advance();
  }

  // Waits for the next slot, and returns its number.
  __device__ __forceinline__ int acquire() {
    const int slot = slot_;
    ptx::mbarrier_wait(full(slot), parity_);
    advance();
    return slot;
  }

  __device__ __forceinline__ ptx::MatrixDescriptor weights(int slot) const {
    return {first_.low + slot * (kSlotBytes / 16)};
  }

  __device__ __forceinline__ void release(int slot) const {
    ptx::mbarrier_arrive_warp(empty(slot));
  }

 private:
  __device__ uint32_t full(int slot) const { return barriers_ + slot * kRingBarrierBytes; }
  __device__ uint32_t empty(int slot) const { return full(slot) + 8; }

  __device__ __forceinline__ void advance() {
    if (++slot_ < layout_.slots) return;
    slot_ = 0;
    parity_ ^= layout_.is_resident ? 0 : 1;
  }

  const uint32_t data_;
  const ptx::MatrixDescriptor first_;
  const uint32_t barriers_;
  const RingLayout layout_;
  int slot_ = 0;
  uint32_t parity_ = 0;
};
#endif

}  // namespace cuda
}  // namespace onecu
