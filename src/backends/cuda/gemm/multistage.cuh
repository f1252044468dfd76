// The multistage pipeline, from sm_80 on. Shared memory is a ring of kStages buffers. While one
// k-tile is multiplied, cp.async fills the other buffers with the k-tiles after it, and a single
// barrier for each k-tile keeps the two apart.
#pragma once

#include "backends/cuda/ptx/data_movement.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {

// wgmma reads shared memory through the async proxy, which needs a fence before the barrier.
enum class StageReader { kThreads, kWgmma };

// load(k_tile, stage) starts this thread's copies. It is called for the k-tiles in order.
template <int kStages, class Load>
__device__ __forceinline__ void fill_pipeline(int k_tiles, const Load& load) {
#pragma unroll 1
  for (int k_tile = 0; k_tile < kStages - 1; ++k_tile) {
    if (k_tile < k_tiles) load(k_tile, k_tile);
    ptx::cp_async_commit_group();
  }
}

// Follows fill_pipeline. multiply(k_tile, stage, load_next) must call load_next() exactly once, at
// the point where starting copies delays its products least.
template <int kStages, StageReader kReader = StageReader::kThreads, class Load, class Multiply>
__device__ __forceinline__ void run_pipeline(int k_tiles, const Load& load,
                                             const Multiply& multiply) {
  int full_stage = 0, free_stage = kStages - 1;
#pragma unroll 1
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
    ptx::cp_async_wait_group<kStages - 2>();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (kReader == StageReader::kWgmma) ptx::fence_proxy_async();
#endif
    __syncthreads();
    multiply(k_tile, full_stage, [&] {
      if (k_tile + kStages - 1 < k_tiles) load(k_tile + kStages - 1, free_stage);
      ptx::cp_async_commit_group();  // Even an empty group, since the wait counts groups.
    });
    free_stage = full_stage;
    full_stage = full_stage == kStages - 1 ? 0 : full_stage + 1;
  }
}

}  // namespace cuda
}  // namespace onecu
#endif
