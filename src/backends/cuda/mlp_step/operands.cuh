// Fragments for tf32 tensor cores, 16 values of k at a time. Both k and the columns are permuted,
// so that a lane reads and writes only runs of four floats, whichever way a matrix lies. A line is
// a row of the left operand or a column of the right one.
//
// With kSplit, a value is a tf32 number plus a remainder. A second product, in bf16 and with twice
// the k, adds each operand's remainder times the other operand.
#pragma once

#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/ptx/tf32.cuh"
#include "backends/cuda/tile/float_vector.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kStepK = 16;

__device__ __forceinline__ Float4& four_at(float* address) {
  return *reinterpret_cast<Float4*>(address);
}

__device__ __forceinline__ Float4 four_at(const float* address) {
  return *reinterpret_cast<const Float4*>(address);
}

// A lane supplies four values of k from k() on. Of 32 lines, it has the four from line() on.
struct Lane {
  __device__ static int group() { return threadIdx.x % 32 / 4; }
  __device__ static int k() { return threadIdx.x % 4 * 4; }
  __device__ static int line() { return group() / 2 * 4 + group() % 2 * 16; }
  // Of a WarpTile's result it gets its own rows, and four columns from each result_column(0 or 1).
  __device__ static int result_column(int half) { return k() + 16 * half; }
};

enum class Side { kLeft, kRight };

struct Parts {
  uint32_t high[4];
  uint32_t pairs[4];
};

template <bool kSplit>
__device__ __forceinline__ Parts parts_of(const Float4& four, Side side) {
  Parts parts{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float x = four.at[i];
    const float high = kSplit ? ptx::nearest_tf32(x) : ptx::round_for_tf32(x);
    parts.high[i] = __float_as_uint(high);
    if (!kSplit) continue;
    parts.pairs[i] =
        side == Side::kLeft ? ptx::to_bf16_pair(x - high, x) : ptx::to_bf16_pair(x, x - high);
  }
  return parts;
}

// Two lines of the left operand, for the two products with a k of eight.
struct LeftOperand {
  uint4 high[2];
  uint4 pairs[2];
};

template <bool kSplit>
__device__ __forceinline__ LeftOperand left_operand(const Float4& upper, const Float4& lower) {
  const Parts a = parts_of<kSplit>(upper, Side::kLeft), b = parts_of<kSplit>(lower, Side::kLeft);
  const auto interleaved = [](const uint32_t* x, const uint32_t* y) {
    return uint4{x[0], y[0], x[1], y[1]};
  };
  return {{interleaved(a.high, b.high), interleaved(a.high + 2, b.high + 2)},
          {interleaved(a.pairs, b.pairs), interleaved(a.pairs + 2, b.pairs + 2)}};
}

// Tensor cores round their accumulators toward zero, and over a long k that bias adds up. With
// kExact, the accumulators are promoted after every two stages: they are added to a second set by
// ordinary fp32 additions, and start again from zero.
template <class Product, bool kExact>
class PromotedAccumulators {
 public:
  Product recent;

  __device__ __forceinline__ void end_stage(int stage) {
    if (stage % 2 == 0 || !kExact) return;
#pragma unroll
    for (int i = 0; i < Product::kAccumulators; ++i) {
      earlier_[i] += recent.accumulators[i];
      recent.accumulators[i] = 0;
    }
  }

  // Call it once.
  __device__ __forceinline__ const Product& total() {
#pragma unroll
    for (int i = 0; i < Product::kAccumulators; ++i) {
      if (kExact) recent.accumulators[i] += earlier_[i];
    }
    return recent;
  }

 private:
  float earlier_[Product::kAccumulators] = {};
};

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
#endif
