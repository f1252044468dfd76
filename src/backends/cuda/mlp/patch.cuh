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

// A lane supplies four terms, from term(), of some rows of the left operand and of four columns,
// from line(), of the right one. Lanes with the same group() have the same rows and columns.
struct Lane {
  __device__ static int group() { return threadIdx.x % 32 / 4; }
  __device__ static int term() { return threadIdx.x % 4 * 4; }
  __device__ static int line() { return group() / 2 * 4 + group() % 2 * 16; }
  // It gets its rows of the result, and four columns from each result_column(0 or 1).
  __device__ static int result_column(int half) { return term() + 16 * half; }
};

// 8 * kRows rows and 32 columns. With kSplit, an operand is a tf32 number and a remainder. A second
// product, in bf16 and of twice as many terms, adds each remainder times the other operand.
template <int kRows, bool kSplit>
class Patch {
 public:
  __device__ __forceinline__ void add_product(const Four* left, const Four* right) {
    Parts a[kRows], b[4];
#pragma unroll
    for (int i = 0; i < kRows; ++i) a[i] = parts_of(left[i], true);
#pragma unroll
    for (int j = 0; j < 4; ++j) b[j] = parts_of(right[j], false);
#pragma unroll
    for (int i = 0; i < kRows; i += 2) {
      // Tensor cores round their sums toward zero, so the exact kind keeps those sums short.
      float fresh[4][4] = {};
      float(&sums)[4][4] = kSplit ? fresh : sums_[i / 2];
#pragma unroll
      for (int j = 0; kSplit && j < 8; ++j) {
        const int k = j / 4 * 2;
        ptx::mma_bf16(sums[j % 4], a[i].pairs + k, a[i + 1].pairs + k, b[j % 4].pairs + k);
      }
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const int k = j / 4 * 2;
        ptx::mma_tf32(sums[j % 4], a[i].high + k, a[i + 1].high + k, b[j % 4].high + k);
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
    float high[4];
    uint32_t pairs[4];
  };

  __device__ __forceinline__ static Parts parts_of(const Four& four, bool remainder_first) {
    Parts parts{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = four.at[i];
      if (kSplit) {
        parts.high[i] = ptx::nearest_tf32(x);
        const float remainder = x - parts.high[i];
        parts.pairs[i] =
            remainder_first ? ptx::to_bf16_pair(remainder, x) : ptx::to_bf16_pair(x, remainder);
      } else {
        // Half a last place is added, and the product cuts the low bits off. Around a lone
        // nearest_tf32, ptxas would add two moves for each value.
        parts.high[i] = fmaf(__uint_as_float(__float_as_uint(x) & 0xff800000), 1.0F / 2048, x);
      }
    }
    return parts;
  }

  float sums_[kRows / 2][4][4] = {};
};

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
#endif
