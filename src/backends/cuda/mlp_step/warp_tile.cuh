// A warp's share of a matrix product, with mma.sync.
#pragma once

#include "backends/cuda/mlp_step/operands.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace mlp {

// Finished accumulators in shared memory, in rows of kColumns. The swizzle spreads the stores of a
// WarpTile, and those of a BlockTile, over the banks.
template <int kColumns>
struct SharedAccumulators {
  float* data;

  // The aligned four values that include `column`.
  __device__ Float4& at(int row, int column) const {
    return four_at(data + row * kColumns + ((column & ~3) ^ (row & 16) ^ (row & 6) * 2));
  }
};

// 8 * kLines rows and 32 columns.
template <int kLines, bool kSplit>
struct WarpTile {
  static constexpr int kAccumulators = 8 * kLines;

  float accumulators[kAccumulators] = {};

  __device__ __forceinline__ void add_product(const LeftOperand* left, const Float4* right) {
    Parts columns[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) columns[j] = parts_of<kSplit>(right[j], Side::kRight);
#pragma unroll
    for (int i = 0; i < kLines / 2; ++i) {
#pragma unroll
      for (int step = kSplit ? 0 : 8; step < 16; ++step) {
        const int j = step % 4, k = step / 4 % 2;
        float* const own = accumulators + 16 * i + 4 * j;
        step < 8 ? ptx::mma_bf16(own, left[i].pairs[k], columns[j].pairs + 2 * k)
                 : ptx::mma_tf32(own, left[i].high[k], columns[j].high + 2 * k);
      }
    }
  }

  __device__ __forceinline__ void add_product(const Float4* left, const Float4* right) {
    LeftOperand rows[kLines / 2];
#pragma unroll
    for (int i = 0; i < kLines / 2; ++i)
      rows[i] = left_operand<kSplit>(left[2 * i], left[2 * i + 1]);
    add_product(rows, right);
  }

  __device__ __forceinline__ Float4 result(int line, int half) const {
    const float* own = accumulators + line / 2 * 16 + line % 2 * 2 + half;
    return {{own[0], own[4], own[8], own[12]}};
  }

  // For a left operand that was read from squares, one under another.
  template <int kColumns>
  __device__ __forceinline__ void store(SharedAccumulators<kColumns> to, int top, int left) const {
#pragma unroll
    for (int i = 0; i < 2 * kLines; ++i) {
      const int row = top + i / 8 * 32 + Lane::line() + i / 2 % 4;
      to.at(row, left + Lane::result_column(i % 2)) = result(i / 2, i % 2);
    }
  }
};

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
#endif
