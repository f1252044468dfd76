// How the producer of finish_chain_tiles hands out work. A step is two neighbouring tiles of one
// cloud. The producer alone decides when the block stops, so it never streams weights that nobody
// takes.
#pragma once

#include "backends/chain_bounds.h"
#include "backends/cuda/ptx/data_movement.cuh"
#include "backends/cuda/ptx/mbarrier.cuh"

namespace onecu {
namespace cuda {
namespace chain_finish {

constexpr int kStepTiles = 2;  // One for each consumer warpgroup.
constexpr int kStepThreads = 128 * kStepTiles;

struct alignas(16) TileStep {
  int tile;   // The first, among the slice's.
  int count;  // 0 after the last step.
  int cloud;  // Negative after the last step.
};

// A step in shared memory, with its tiles' points and models. The queue is two of these, and each
// side takes slot turn % 2 on its turn.
template <int kKTiles>
struct StepSlot {
  float planes[kStepTiles * (1 + kMostTileChannels) * kTilePoints];
  uint4 models[kStepTiles * kKTiles * 32];
  TileStep step;
  uint64_t full, empty;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // For one thread, before a barrier of the block.
  __device__ void initialize() {
    ptx::mbarrier_init(ptx::shared_address(&full), 2);  // The two copies.
    ptx::mbarrier_init(ptx::shared_address(&empty), kStepThreads);
    ptx::fence_proxy_async();
  }

  __device__ __forceinline__ void wait_until_empty(int turn) {
    ptx::mbarrier_wait(ptx::shared_address(&empty), (turn / 2 & 1) ^ 1);
  }

  // The step's tiles start at `batch_tile` among `tiles`.
  __device__ __forceinline__ void fill(const TileStep& next, const Tiles& tiles, int batch_tile,
                                       const ChainSlice& slice, int k_tiles) {
    const int count = max(next.count, 1);
    step = next;
    ptx::bulk_copy(ptx::shared_address(planes), tiles.plane(batch_tile, 0),
                   count * (1 + tiles.channels) * kTilePoints * sizeof(float),
                   ptx::shared_address(&full));
    ptx::bulk_copy(ptx::shared_address(models), slice.models + next.tile * k_tiles * 32,
                   count * k_tiles * 32 * sizeof(uint4), ptx::shared_address(&full));
  }

  __device__ __forceinline__ TileStep acquire(int turn) {
    ptx::mbarrier_wait(ptx::shared_address(&full), turn / 2 & 1);
    return step;
  }

  // Every consumer thread calls this after its last read.
  __device__ __forceinline__ void release() { ptx::mbarrier_arrive(ptx::shared_address(&empty)); }
#endif
};

}  // namespace chain_finish
}  // namespace cuda
}  // namespace onecu
