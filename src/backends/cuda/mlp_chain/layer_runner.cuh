// The shape of a chain's block, and its mainloop. The dense and the pruned kernels share them.
#pragma once

#include "backends/cuda/mlp_chain/epilogues.cuh"
#include "backends/cuda/mlp_chain/weight_ring.cuh"

namespace onecu {
namespace cuda {
namespace mlp_chain {

constexpr int kSharedBytes = 227 * 1024;
constexpr int kStashBytesPerKTile = 16 * kChainTileK * 2;  // For one warp.

template <int kWarpgroupCount, int kKTileCount, int kChunkWidth>
struct Block {
  static constexpr int kWarpgroups = kWarpgroupCount, kKTiles = kKTileCount, kChunk = kChunkWidth;
  static constexpr int kWarps = 4 * kWarpgroups;  // Without the producer's warpgroup.
  static constexpr int kThreads = 32 * kWarps + 128;
  static constexpr int kSlotBytes = kChunk * kChainTileK * 2;
  // The ptxas of CUDA 12.1 takes five minutes over a copy of the longest mainloop for each Path.
  static constexpr bool kHasEveryPath = kKTiles < 8 || CUDART_VERSION >= 12020;
  static constexpr int kProducerRegisters = 24;
  static constexpr int kRegisters =
      (65536 / kThreads / 8 * 8 * (kWarpgroups + 1) - kProducerRegisters) / kWarpgroups / 8 * 8;
  static_assert(kWarps * kKTiles * kStashBytesPerKTile + 4 * kSlotBytes < kSharedBytes,
                "the ring needs a few slots");
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Holds a layer's operands, and multiplies them by the weights of each of its stages.
template <class B>
class LayerRunner {
 public:
  __device__ __forceinline__ LayerRunner(int k_tiles, OperandStash stash,
                                         WeightRing<B::kSlotBytes>& ring)
      : stash_(stash), ring_(ring) {
    // All the registers are written, so that the compiler can use them between layers.
#pragma unroll
    for (int step = 0; step < 4 * B::kKTiles; ++step) {
      const uint4 x = step < 4 || step / 4 < k_tiles ? stash[step] : uint4{};
      uint32_t* to = operands_ + 4 * step;
      to[0] = x.x, to[1] = x.y, to[2] = x.z, to[3] = x.w;
    }
    ptx::pin_registers(operands_);
  }

  template <class Epilogue>
  __device__ __forceinline__ void run(const ChainStage& stage, ChunkAccumulators<B::kChunk>& d,
                                      Epilogue&& epilogue) {
    const int chunks = ptx::warp_uniform(stage.chunks), k_tiles = ptx::warp_uniform(stage.k_tiles);
    int chunk = 0;
#pragma unroll 1
    do {
      const int last_slot = start_products(d.values, k_tiles);
      epilogue.fetch();
      ptx::wgmma_wait(d.values);
      ring_.release(last_slot);
      epilogue.finish(chunk, d);
    } while (++chunk < chunks);
    if (stage.repeats_outputs) stash_[2] = stash_[0], stash_[3] = stash_[1];
  }

 private:
  // Returns the slot that is still being read.
  __device__ __forceinline__ int start_products(float (&d)[B::kChunk / 2], int k_tiles) {
    int slot = 0;
#pragma unroll
    for (int k = 0; k < B::kKTiles; ++k) {
      if (k > 0 && k >= k_tiles) break;
      const int previous = slot;
      slot = ring_.acquire();
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        ptx::wgmma(d, operands_ + 16 * k + 4 * step, ring_.weights(slot) + 32 * step, k + step > 0);
      }
      ptx::wgmma_commit();
      if (k == 0) continue;
      ptx::wgmma_wait_for_earlier();
      ring_.release(previous);
    }
    return slot;
  }

  const OperandStash stash_;
  WeightRing<B::kSlotBytes>& ring_;
  uint32_t operands_[16 * B::kKTiles];
};
#endif

}  // namespace mlp_chain
}  // namespace cuda
}  // namespace onecu
