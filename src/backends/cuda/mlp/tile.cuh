// A block's product of 128 rows and 128 columns, 32 terms a stage. A stage is four squares for the
// rows, then four for the columns.
#pragma once

#include "backends/cuda/mlp/patch.cuh"
#include "backends/cuda/mlp/square.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/wgmma_tf32.cuh"

namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kTile = 128;

// What add_stage needs, on a multiple of 1,024 bytes. A barrier must lie between two calls.
inline size_t tile_scratch_bytes() { return gpu_info().code_has_wgmma ? kStageBytes : 0; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// A warpgroup has 64 rows. It makes their parts once, in the scratch area, as wgmma's B. The
// columns are its A, so each lane makes the parts of its own in registers.
template <Terms kRowTerms, Terms kColumnTerms, bool kSplit>
struct Tile {
  static constexpr int kSums = 64;

  float sums[kSums] = {};

  __device__ __forceinline__ void add_stage(Square squares, float* scratch) {
    const int warp = own_warp(), warpgroup = warp / 4;
    prepare_rows(squares + warp / 2, scratch + warp / 2 * kSquareFloats);
    ptx::publish_to_wgmma();
    const auto high =
        ptx::MatrixDescriptor::at(ptx::shared_address(scratch + 2 * warpgroup * kSquareFloats));
    const auto pairs = high + kPairsOffset * sizeof(float);
#pragma unroll
    for (int term = 0; term < kSide; term += kStepTerms) {
      Four lines[4];
      (squares + 4 + warp % 4).read<kColumnTerms>(term, lines);
      const LeftOperand columns[2] = {left_operand<kSplit>(lines[0], lines[1]),
                                      left_operand<kSplit>(lines[2], lines[3])};
      if (term == 0) ptx::barrier_wait(1 + warpgroup, 128);
      ptx::pin_registers(sums);
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int k = i / 2, bytes = 4 * term + 32 * k;
        if (kSplit) ptx::wgmma_bf16(sums + i % 2 * 32, columns[i % 2].pairs[k], pairs + bytes);
        ptx::wgmma_tf32(sums + i % 2 * 32, columns[i % 2].high[k], high + bytes);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait(sums);
    }
  }

  __device__ __forceinline__ void store(SharedSums<kTile> to) const {
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = warp / 4 * 64 + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      const float* own = sums + i / 2 * 4 + i % 2;
      to.at(row, warp % 4 * kSide + Lane::line()) = {{own[0], own[2], own[32], own[34]}};
    }
  }

 private:
  static constexpr int kPairsOffset = kTile * kSide;

  // A lane takes 16 terms of one row, and stores them in the order of the left operand's.
  __device__ __forceinline__ static void prepare_rows(Square square, float* to) {
    constexpr bool kAlong = kRowTerms == Terms::kAlongRows;
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 % 2 * kStepTerms;
    // Eight neighbouring lanes must differ in both swizzles: in row / 4, and in row % 8.
    const int row = kAlong ? lane % 8 * 4 + (lane / 2 + lane / 8) % 4 : lane;
    Four runs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (kAlong) runs[i] = four_at(square.at(row, first + 4 * i));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (!kAlong) runs[i].at[j] = square.at(first + 4 * i, row)[j * kSide];
      }
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Parts parts = parts_of<kSplit>(
          {{runs[0].at[j], runs[1].at[j], runs[2].at[j], runs[3].at[j]}}, Side::kRight);
      auto* place = reinterpret_cast<uint4*>(to + row * kSide + ((first + 4 * j) ^ row % 8 * 4));
      place[0] = {parts.high[0], parts.high[1], parts.high[2], parts.high[3]};
      if (kSplit)
        place[kPairsOffset / 4] = {parts.pairs[0], parts.pairs[1], parts.pairs[2], parts.pairs[3]};
    }
  }
};
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// As 2 x 4 warps.
template <Terms kRowTerms, Terms kColumnTerms, bool kSplit>
struct Tile : Patch<8, kSplit> {
  __device__ __forceinline__ void add_stage(Square squares, float* /*scratch*/) {
    const int warp = threadIdx.x / 32;
#pragma unroll 1
    for (int term = 0; term < kSide; term += kStepTerms) {
      Four rows[8], columns[4];
      (squares + warp / 4 * 2).read<kRowTerms>(term, rows);
      (squares + warp / 4 * 2 + 1).read<kRowTerms>(term, rows + 4);
      (squares + 4 + warp % 4).read<kColumnTerms>(term, columns);
      this->add_product(rows, columns);
    }
  }

  __device__ __forceinline__ void store(SharedSums<kTile> to) const {
    Patch<8, kSplit>::store(to, threadIdx.x / 128 * 64, threadIdx.x / 32 % 4 * kSide);
  }
};
#endif

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
