// A block's product of 128 rows and 128 columns, with 32 values of k in each stage. A stage is four
// squares for the rows, and then four for the columns.
#pragma once

#include "backends/cuda/mlp_step/square.cuh"
#include "backends/cuda/mlp_step/warp_tile.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/wgmma_tf32.cuh"

namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kTile = 128;

// What add_stage needs, on a multiple of 1,024 bytes. A barrier must lie between two calls.
inline size_t tile_scratch_bytes() { return gpu_info().code_has_wgmma ? kStageBytes : 0; }

// With kOneBlockPerSm, no other block keeps the tensor cores busy while this one waits, but it has
// registers enough to keep two groups of products in flight.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// A warpgroup has 64 rows. It converts them to tf32 and bf16 once, in the scratch area, as wgmma's
// B operand. The columns are the A operand, which each lane converts in its registers.
template <KAxis kRowAxis, KAxis kColumnAxis, bool kSplit, bool kOneBlockPerSm>
struct BlockTile {
  static constexpr int kAccumulators = 64;

  float accumulators[kAccumulators] = {};

  __device__ __forceinline__ void add_stage(Square squares, float* scratch) {
    prepare_rows(squares + warp_ / 2, Square{scratch} + warp_ / 2);
    ptx::fence_proxy_async();
    const auto high =
        ptx::MatrixDescriptor::at(ptx::shared_address((Square{scratch} + warp_ / 4 * 2).data));
    const auto pairs = high + kPairsByte;
#pragma unroll
    for (int k = 0; k < kSide; k += kStepK) {
      Float4 lines[4];
      columns_.read(squares + 4 + warp_ % 4, k, lines);
      LeftOperand columns[2] = {left_operand<kSplit>(lines[0], lines[1]),
                                left_operand<kSplit>(lines[2], lines[3])};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        materialize(columns[i % 2].high[i / 2]);
        if (kSplit) materialize(columns[i % 2].pairs[i / 2]);
      }
      if (k == 0) {
        ptx::barrier_sync(1 + warp_ / 4, 128);
        ptx::pin_registers(accumulators);
      }
      ptx::wgmma_fence();
#pragma unroll
      for (int i = kSplit ? 0 : 4; i < 8; ++i) {
        const int half = i / 2 % 2, bytes = 4 * k + 32 * half;
        i < 4
            ? ptx::wgmma_bf16(accumulators + i % 2 * 32, columns[i % 2].pairs[half], pairs + bytes)
            : ptx::wgmma_tf32(accumulators + i % 2 * 32, columns[i % 2].high[half], high + bytes);
      }
      ptx::wgmma_commit();
      if (k > 0 || !kOneBlockPerSm) ptx::wgmma_wait(accumulators);
    }
  }

  __device__ __forceinline__ void store(SharedAccumulators<kTile> to) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = warp_ / 4 * 64 + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      const float* own = accumulators + i / 2 * 4 + i % 2;
      to.at(row, warp_ % 4 * kSide + Lane::line()) = {{own[0], own[2], own[32], own[34]}};
    }
  }

 private:
  static constexpr bool kAlong = kRowAxis == KAxis::kAlongRows;
  static constexpr uint32_t kPairsByte = kTile * kSide * sizeof(float);

  __device__ static void materialize(uint4& a) {
    a = {ptx::materialize(a.x), ptx::materialize(a.y), ptx::materialize(a.z),
         ptx::materialize(a.w)};
  }

  // Eight neighbouring lanes must differ in both swizzles: in row / 4, and in row % 8.
  __device__ static int own_row() {
    const int lane = threadIdx.x % 32;
    return kAlong ? lane % 8 * 4 + (lane / 2 + lane / 8) % 4 : lane;
  }
  __device__ static int first_k() { return threadIdx.x / 32 % 2 * kStepK; }

  // A lane converts 16 values of one row, and permutes k as the left operand does.
  __device__ __forceinline__ void prepare_rows(Square from, Square to) const {
    Float4 runs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* run = &from.at<float>(read_byte_ ^ 16 * i);
      const auto below = [&](int j) { return run[(4 * i + j) * kSide]; };
      runs[i] = kAlong ? four_at(run) : Float4{{below(0), below(1), below(2), below(3)}};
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

  unsigned warp_ = warp_index();
  LineReader<kColumnAxis> columns_;
  uint32_t read_byte_ = ptx::materialize(kAlong ? Square::byte_of(own_row(), first_k())
                                                : Square::byte_of(first_k(), own_row()));
  uint32_t write_byte_ =
      ptx::materialize(4 * (own_row() * kSide + (first_k() ^ own_row() % 8 * 4)));
};
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Without wgmma, the warps form a 2 x 4 grid of mma.sync tiles.
template <KAxis kRowAxis, KAxis kColumnAxis, bool kSplit, bool kOneBlockPerSm>
struct BlockTile : WarpTile<8, kSplit> {
  __device__ __forceinline__ void add_stage(Square squares, float* /*scratch*/) {
    const int warp = threadIdx.x / 32;
#pragma unroll 1
    for (int k = 0; k < kSide; k += kStepK) {
      Float4 rows[8], columns[4];
      rows_.read(squares + warp / 4 * 2, k, rows);
      rows_.read(squares + warp / 4 * 2 + 1, k, rows + 4);
      columns_.read(squares + 4 + warp % 4, k, columns);
      this->add_product(rows, columns);
    }
  }

  __device__ __forceinline__ void store(SharedAccumulators<kTile> to) const {
    WarpTile<8, kSplit>::store(to, threadIdx.x / 128 * 64, threadIdx.x / 32 % 4 * kSide);
  }

 private:
  LineReader<kRowAxis> rows_;
  LineReader<kColumnAxis> columns_;
};
#endif

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
