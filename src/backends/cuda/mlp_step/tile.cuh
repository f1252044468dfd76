// A block's product of 128 rows and 128 columns, 32 terms a stage. A stage is four squares for the
// rows, then four for the columns.
#pragma once

#include "backends/cuda/mlp_step/patch.cuh"
#include "backends/cuda/mlp_step/square.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/wgmma_tf32.cuh"

namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kTile = 128;

// What add_stage needs, on a multiple of 1,024 bytes. A barrier must lie between two calls.
inline size_t tile_scratch_bytes() { return gpu_info().code_has_wgmma ? kStageBytes : 0; }

// kAlone says that the block has its SM to itself, and so more registers and nobody to fill its
// waits.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// A warpgroup has 64 rows. It makes their parts once, in the scratch area, as wgmma's B. The
// columns are its A, so each lane makes the parts of its own in registers.
template <Terms kRowTerms, Terms kColumnTerms, bool kSplit, bool kAlone>
struct Tile {
  static constexpr int kSums = 64;

  float sums[kSums] = {};

  __device__ __forceinline__ void add_stage(Square squares, float* scratch) {
    prepare_rows(squares + warp_ / 2, Square{scratch} + warp_ / 2);
    ptx::publish_to_wgmma();
    const auto high =
        ptx::MatrixDescriptor::at(ptx::shared_address((Square{scratch} + warp_ / 4 * 2).data));
    const auto pairs = high + kPairsByte;
#pragma unroll
    for (int term = 0; term < kSide; term += kStepTerms) {
      Four lines[4];
      columns_.read(squares + 4 + warp_ % 4, term, lines);
      LeftOperand columns[2] = {left_operand<kSplit>(lines[0], lines[1]),
                                left_operand<kSplit>(lines[2], lines[3])};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        settle(columns[i % 2].high[i / 2]);
        if (kSplit) settle(columns[i % 2].pairs[i / 2]);
      }
      if (term == 0) {
        ptx::barrier_wait(1 + warp_ / 4, 128);
        ptx::pin_registers(sums);
      }
      ptx::wgmma_fence();
#pragma unroll
      for (int i = kSplit ? 0 : 4; i < 8; ++i) {
        const int k = i / 2 % 2, bytes = 4 * term + 32 * k;
        i < 4 ? ptx::wgmma_bf16(sums + i % 2 * 32, columns[i % 2].pairs[k], pairs + bytes)
              : ptx::wgmma_tf32(sums + i % 2 * 32, columns[i % 2].high[k], high + bytes);
      }
      ptx::wgmma_commit();
      if (term > 0 || !kAlone) ptx::wgmma_wait(sums);
    }
  }

  __device__ __forceinline__ void store(SharedSums<kTile> to) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = warp_ / 4 * 64 + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      const float* own = sums + i / 2 * 4 + i % 2;
      to.at(row, warp_ % 4 * kSide + Lane::line()) = {{own[0], own[2], own[32], own[34]}};
    }
  }

 private:
  static constexpr bool kAlong = kRowTerms == Terms::kAlongRows;
  static constexpr uint32_t kPairsByte = kTile * kSide * sizeof(float);

  __device__ static void settle(uint4& a) {
    a = {ptx::settled(a.x), ptx::settled(a.y), ptx::settled(a.z), ptx::settled(a.w)};
  }

  // Eight neighbouring lanes must differ in both swizzles: in row / 4, and in row % 8.
  __device__ static int own_row() {
    const int lane = threadIdx.x % 32;
    return kAlong ? lane % 8 * 4 + (lane / 2 + lane / 8) % 4 : lane;
  }
  __device__ static int first_term() { return threadIdx.x / 32 % 2 * kStepTerms; }

  // A lane takes 16 terms of one row, and stores them in the order of the left operand's.
  __device__ __forceinline__ void prepare_rows(Square from, Square to) const {
    Four runs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* run = &from.at<float>(read_byte_ ^ 16 * i);
      const auto below = [&](int j) { return run[(4 * i + j) * kSide]; };
      runs[i] = kAlong ? four_at(run) : Four{{below(0), below(1), below(2), below(3)}};
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Parts parts = parts_of<kSplit>(
          {{runs[0].at[j], runs[1].at[j], runs[2].at[j], runs[3].at[j]}}, Side::kRight);
      uint4* const place = &to.at<uint4>(write_byte_ ^ 16 * j);
      place[0] = {parts.high[0], parts.high[1], parts.high[2], parts.high[3]};
      if (kSplit)
        place[kPairsByte / 16] = {parts.pairs[0], parts.pairs[1], parts.pairs[2], parts.pairs[3]};
    }
  }

  unsigned warp_ = own_warp();
  LineReader<kColumnTerms> columns_;
  uint32_t read_byte_ = ptx::settled(kAlong ? Square::byte_of(own_row(), first_term())
                                            : Square::byte_of(first_term(), own_row()));
  uint32_t write_byte_ = ptx::settled(4 * (own_row() * kSide + (first_term() ^ own_row() % 8 * 4)));
};
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// As 2 x 4 warps.
template <Terms kRowTerms, Terms kColumnTerms, bool kSplit, bool kAlone>
struct Tile : Patch<8, kSplit> {
  __device__ __forceinline__ void add_stage(Square squares, float* /*scratch*/) {
    const int warp = threadIdx.x / 32;
#pragma unroll 1
    for (int term = 0; term < kSide; term += kStepTerms) {
      Four rows[8], columns[4];
      rows_.read(squares + warp / 4 * 2, term, rows);
      rows_.read(squares + warp / 4 * 2 + 1, term, rows + 4);
      columns_.read(squares + 4 + warp % 4, term, columns);
      this->add_product(rows, columns);
    }
  }

  __device__ __forceinline__ void store(SharedSums<kTile> to) const {
    Patch<8, kSplit>::store(to, threadIdx.x / 128 * 64, threadIdx.x / 32 % 4 * kSide);
  }

 private:
  LineReader<kRowTerms> rows_;
  LineReader<kColumnTerms> columns_;
};
#endif

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
