// The fp16 mainloop for any card with tensor cores (sm_70 on). Eight warps form a 4 x 2 grid over
// the block's tile. Volta has no cp.async, so while one k-tile is multiplied from shared memory,
// the next is on its way to registers.
#pragma once

#include "backends/cuda/gemm/operand_pieces.cuh"
#include "backends/cuda/ptx/grid_dependency.cuh"
#include "backends/cuda/ptx/trap.cuh"
#include "backends/cuda/tile/float_vector.cuh"
#include "backends/cuda/tile/wmma_fragments.cuh"

namespace onecu {
namespace cuda {

template <int kColumns>
struct WmmaMainloop {
  using Shape = TileShape<128, kColumns, 32, kColumns / 2>;

  // Rows are padded by 16 bytes, so that those of a fragment fall in different banks.
  static constexpr int kLineStride = 8 * (kPiecesPerKTile + 1), kPatchStride = 32 + 4;
  union Shared {
    EightHalves lines[Shape::kRows + kColumns][kPiecesPerKTile + 1];
    float patches[Shape::kThreads / 32][32][kPatchStride];
  };
  static constexpr int kSharedBytes = sizeof(Shared);
  static constexpr int kBlocksPerSm = 2;

  template <class Loader>
  __device__ __forceinline__ static AccumulatorTile<Shape> run(const Loader& a,
                                                               const HalfWeights& b,
                                                               TileOrigin origin, char* memory) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
    using Pieces = OperandPieces<Shape, Loader>;
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    Pieces pieces(a, b, origin);
    Fragments accumulators;
    ptx::wait_for_earlier_kernels();
    for (int k_tile = 0; k_tile < b.k_tiles; ++k_tile) {
      EightHalves next[Pieces::kPasses] = {};
      pieces.template for_each_piece<false>(k_tile,
                                            [&](int pass, const EightHalves* address, bool exists) {
                                              if (exists) next[pass] = *address;
                                            });
      if (k_tile > 0) multiply_k_tile(shared, accumulators);
      __syncthreads();
#pragma unroll
      for (int pass = 0; pass < Pieces::kPasses; ++pass) {
        shared.lines[Pieces::line(pass)][Pieces::piece()] = next[pass];
      }
      __syncthreads();
    }
    multiply_k_tile(shared, accumulators);
    __syncthreads();
    return redistribute(accumulators, shared.patches[threadIdx.x / 32]);
#else
    trap_on_this_architecture();
#endif
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
 private:
  using Fragments = WmmaTile<2, Shape::kWarpColumns / 16>;

  __device__ __forceinline__ static void multiply_k_tile(const Shared& shared,
                                                         Fragments& accumulators) {
    const auto* rows = reinterpret_cast<const __half*>(shared.lines[Shape::warp_row()]);
    const auto* columns =
        reinterpret_cast<const __half*>(shared.lines[Shape::kRows + Shape::warp_column()]);
#pragma unroll
    for (int k = 0; k < 8 * kPiecesPerKTile; k += 16) {
      accumulators.add_step(rows + k, kLineStride, columns + k, kLineStride);
    }
  }

  // Which lane holds which element of a WMMA fragment differs between cards, so the accumulators
  // reach their places through the warp's patch of shared memory, 32 columns at a time.
  __device__ __forceinline__ static AccumulatorTile<Shape> redistribute(
      const Fragments& accumulators, float (*patch)[kPatchStride]) {
    AccumulatorTile<Shape> tile;
#pragma unroll
    for (int j = 0; j < tile.kPieces; ++j) {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        wmma::store_matrix_sync(&patch[n / 2 * 16][n % 2 * 16],
                                accumulators.at[n / 2][2 * j + n % 2], kPatchStride,
                                wmma::mem_row_major);
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < tile.kRows; ++i) {
        read_eight(&patch[lane_row() + 8 * i][8 * lane_pair()], tile.at[i][j]);
      }
      __syncwarp();
    }
    return tile;
  }
#endif
};

}  // namespace cuda
}  // namespace onecu
