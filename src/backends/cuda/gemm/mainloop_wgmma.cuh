// The fp16 mainloop for Hopper (sm_90a). Each warpgroup multiplies 64 rows by all of the block's
// columns, with both operands in the multistage pipeline. The next copies are issued while the
// wgmma runs. A second block on the SM keeps the tensor cores busy during this one's barriers and
// its epilogue.
#pragma once

#include "backends/cuda/gemm/multistage.cuh"
#include "backends/cuda/gemm/operand_pieces.cuh"
#include "backends/cuda/ptx/grid_dependency.cuh"
#include "backends/cuda/ptx/trap.cuh"
#include "backends/cuda/ptx/wgmma_narrow.cuh"

namespace onecu {
namespace cuda {

template <int kRows, int kColumns, int kStages>
struct WgmmaMainloop {
  using Shape = TileShape<kRows, kColumns, 16, kColumns>;
  static constexpr int kStageBytes = (kRows + kColumns) * kSwizzledRowBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static constexpr int kBlocksPerSm = kSharedBytes <= 113 * 1024 ? 2 : 1;

  template <class Loader>
  __device__ __forceinline__ static AccumulatorTile<Shape> run(const Loader& a,
                                                               const HalfWeights& b,
                                                               TileOrigin origin, char* shared) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const uint32_t ring = ptx::shared_address(shared);
    const int first_row = 64 * warpgroup_index();
    OperandPieces<Shape, Loader> pieces(a, b, origin);
    const auto load = [&](int k_tile, int stage) {
      pieces.copy_async(k_tile, ring + stage * kStageBytes);
    };
    ptx::wait_for_earlier_kernels();
    fill_pipeline<kStages>(b.k_tiles, load);

    float accumulators[kColumns / 2] = {};
    run_pipeline<kStages, StageReader::kWgmma>(
        b.k_tiles, load, [&](int /*k_tile*/, int stage, const auto& load_next) {
          const uint32_t lines = ring + stage * kStageBytes;
          const auto rows = ptx::MatrixDescriptor::at(lines + first_row * kSwizzledRowBytes);
          const auto columns = ptx::MatrixDescriptor::at(lines + kRows * kSwizzledRowBytes);
          ptx::wgmma_fence();
#pragma unroll
          for (int bytes = 0; bytes < kSwizzledRowBytes; bytes += 32) {
            ptx::wgmma(accumulators, rows + bytes, columns + bytes, true);
          }
          ptx::wgmma_commit();
          load_next();
          ptx::wgmma_wait(accumulators);
        });
    return AccumulatorTile<Shape>::from_fragments(accumulators);
#else
    trap_on_this_architecture();
#endif
  }
};

}  // namespace cuda
}  // namespace onecu
