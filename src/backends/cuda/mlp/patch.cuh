// A warp's share of a matrix product on tf32 tensor cores, 16 terms at a time. The order of the
// terms and of the columns is chosen so that a lane reads and writes only runs of four floats,
// whichever way an operand lies.
#pragma once

#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/ptx/tf32.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kPatchColumns = 32;
constexpr int kPatchTerms = 16;

struct alignas(16) Four {
  float at[4];
};

__device__ __forceinline__ Four& four_at(float* address) {
  return *reinterpret_cast<Four*>(address);
}

__device__ __forceinline__ Four four_at(const float* address) {
  return *reinterpret_cast<const Four*>(address);
}

// Columns `column` to `column + 3` of a row. Those from `columns` on repeat earlier ones, which
// costs less than a test. With kAligned, `columns` is a multiple of four.
template <bool kAligned>
__device__ __forceinline__ Four four_of(const float* row, unsigned column, unsigned columns) {
  const auto one = [&](unsigned i) { return row[min(column + i, columns - 1)]; };
  return kAligned ? four_at(row + min(column, columns - 4))
                  : Four{{one(0), one(1), one(2), one(3)}};
}

__device__ __forceinline__ void transpose(Four (&square)[4]) {
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    if (i / 4 >= i % 4) continue;
    const float kept = square[i / 4].at[i % 4];
    square[i / 4].at[i % 4] = square[i % 4].at[i / 4];
    square[i % 4].at[i / 4] = kept;
  }
}

// What a lane supplies: four terms from term(), of rows row(), row() + 8, ... of the left operand
// and of the four columns from column() of the right one.
struct Lane {
  __device__ static int row() { return threadIdx.x % 32 / 4; }
  __device__ static int term() { return threadIdx.x % 4 * 4; }
  __device__ static int column() { return row() / 2 * 4 + row() % 2 * 16; }
  // It gets the same rows of the result, and four columns from each result_column(0 or 1).
  __device__ static int result_column(int half) { return term() + 16 * half; }
};

// 8 * kRows rows and 32 columns. With kSplit, each operand is a high and a low tf32 part, and three
// of the four products are summed.
template <int kRows, bool kSplit>
class Patch {
 public:
  __device__ __forceinline__ void add_product(const Four (&left)[kRows], const Four (&right)[4]) {
    Parts a[kRows], b[4];
#pragma unroll
    for (int i = 0; i < kRows; ++i) a[i] = parts_of(left[i]);
#pragma unroll
    for (int j = 0; j < 4; ++j) b[j] = parts_of(right[j]);
#pragma unroll
    for (int i = 0; i < kRows; i += 2) {
      // Tensor cores round their sums toward zero, so the exact kind keeps those sums short.
      float fresh[4][4] = {};
      float(&sums)[4][4] = kSplit ? fresh : sums_[i / 2];
#pragma unroll
      for (int step = kSplit ? 0 : 4; step < 6; ++step) {
        const int k = step % 2 * 2, of_a = step / 2 == 0, of_b = step / 2 == 1;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          ptx::mma_tf32(sums[j], a[i].at[of_a] + k, a[i + 1].at[of_a] + k, b[j].at[of_b] + k);
        }
      }
#pragma unroll
      for (int j = 0; kSplit && j < 16; ++j) sums_[i / 2][j / 4][j % 4] += fresh[j / 4][j % 4];
    }
  }

  __device__ __forceinline__ Four result(int row, int half) const {
    Four four;
#pragma unroll
    for (int j = 0; j < 4; ++j) four.at[j] = sums_[row / 2][j][row % 2 * 2 + half];
    return four;
  }

 private:
  struct Parts {
    float at[2][4];  // High, then low.
  };

  __device__ __forceinline__ static Parts parts_of(const Four& four) {
    Parts parts;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      parts.at[0][i] = ptx::nearest_tf32(four.at[i]);
      parts.at[1][i] = four.at[i] - parts.at[0][i];
    }
    return parts;
  }

  float sums_[kRows / 2][4][4] = {};
};

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
#endif
