// The fp16 mainloop from Ampere (sm_80) on. Eight warps form a 4 x 2 grid over the block's tile.
// Both operands pass through the multistage pipeline, and from there by ldmatrix to mma.sync.
#pragma once

#include "backends/cuda/gemm/multistage.cuh"
#include "backends/cuda/gemm/operand_pieces.cuh"
#include "backends/cuda/ptx/grid_dependency.cuh"
#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/ptx/trap.cuh"

namespace onecu {
namespace cuda {

template <int kColumns>
struct MmaMainloop {
  using Shape = TileShape<128, kColumns, 32, kColumns / 2>;
  static constexpr int kStages = 3;
  static constexpr int kStageBytes = (Shape::kRows + kColumns) * kSwizzledRowBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  static constexpr int kBlocksPerSm = 2;
  static_assert(kSharedBytes <= 99 * 1024, "sm_86 gives a block 99 KB");

  template <class Loader>
  __device__ __forceinline__ static AccumulatorTile<Shape> run(const Loader& a,
                                                               const HalfWeights& b,
                                                               TileOrigin origin, char* shared) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    const uint32_t ring = ptx::shared_address(shared);
    OperandPieces<Shape, Loader> pieces(a, b, origin);
    const auto load = [&](int k_tile, int stage) {
      pieces.copy_async(k_tile, ring + stage * kStageBytes);
    };
    ptx::wait_for_earlier_kernels();
    fill_pipeline<kStages>(b.k_tiles, load);

    Fragments accumulators = {};
    run_pipeline<kStages>(b.k_tiles, load, [&](int /*k_tile*/, int stage, const auto& load_next) {
#pragma unroll
      for (int piece = 0; piece < kPiecesPerKTile; piece += 2) {
        add_step(ring + stage * kStageBytes, piece, accumulators);
        if (piece == 0) load_next();
      }
    });
    return AccumulatorTile<Shape>::from_fragments(&accumulators[0][0][0]);
#else
    trap_on_this_architecture();
#endif
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
 private:
  static constexpr int kDown = Shape::kWarpRows / 16, kAcross = Shape::kWarpColumns / 8;
  using Fragments = float[kDown][kAcross][4];

  // Multiplies 16 values of k: `piece` and the next one.
  __device__ __forceinline__ static void add_step(uint32_t stage, int piece,
                                                  Fragments& accumulators) {
    const int lane = threadIdx.x % 32;
    // ldmatrix fills its four registers from the addresses of lanes 0-7, 8-15, 16-23 and 24-31. A
    // wants the lower rows in the second register, and B wants the second piece there.
    const uint32_t a_address = stage + Shape::warp_row() * kSwizzledRowBytes +
                               swizzled_offset(lane % 16, piece + lane / 16);
    const uint32_t b_address = stage + (Shape::kRows + Shape::warp_column()) * kSwizzledRowBytes +
                               swizzled_offset(lane / 16 * 8 + lane % 8, piece + lane / 8 % 2);
    uint32_t rows[kDown][4];
#pragma unroll
    for (int i = 0; i < kDown; ++i) ptx::ldmatrix(rows[i], a_address + 16 * i * kSwizzledRowBytes);
#pragma unroll
    for (int j = 0; j < kAcross; j += 2) {
      uint32_t columns[4];
      ptx::ldmatrix(columns, b_address + 8 * j * kSwizzledRowBytes);
#pragma unroll
      for (int n = 0; n < 2 * kDown; ++n) {
        float(&fragment)[4] = accumulators[n / 2][j + n % 2];
        ptx::mma(fragment, rows[n / 2], columns[n % 2 * 2], columns[n % 2 * 2 + 1], fragment);
      }
    }
  }
#endif
};

}  // namespace cuda
}  // namespace onecu
