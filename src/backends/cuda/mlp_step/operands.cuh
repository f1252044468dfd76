// Operands for tf32 tensor cores, 16 terms at a time. The order of the terms and of the columns is
// chosen so that a lane reads and writes only runs of four floats, whichever way a matrix lies.
//
// With kSplit, a value is a tf32 number and a remainder. A second product, in bf16 and of twice as
// many terms, adds each remainder times the other operand.
#pragma once

#include "backends/cuda/ptx/tf32.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kStepTerms = 16;

struct alignas(16) Four {
  float at[4];
};

__device__ __forceinline__ Four& four_at(float* address) {
  return *reinterpret_cast<Four*>(address);
}

__device__ __forceinline__ Four four_at(const float* address) {
  return *reinterpret_cast<const Four*>(address);
}

// A lane supplies the four terms from term(). Of 32 rows or columns, it has the four from line().
struct Lane {
  __device__ static int group() { return threadIdx.x % 32 / 4; }
  __device__ static int term() { return threadIdx.x % 4 * 4; }
  __device__ static int line() { return group() / 2 * 4 + group() % 2 * 16; }
  // Of a Patch's result it gets its own rows, and four columns from each result_column(0 or 1).
  __device__ static int result_column(int half) { return term() + 16 * half; }
};

enum class Side { kLeft, kRight };

struct Parts {
  uint32_t high[4];
  uint32_t pairs[4];
};

template <bool kSplit>
__device__ __forceinline__ Parts parts_of(const Four& four, Side side) {
  Parts parts{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float x = four.at[i];
    // The second way adds half a last place, and the product cuts the low bits off. Around a lone
    // nearest_tf32, ptxas would put two moves.
    const float high = kSplit
                           ? ptx::nearest_tf32(x)
                           : fmaf(__uint_as_float(__float_as_uint(x) & 0xff800000), 1.0F / 2048, x);
    parts.high[i] = __float_as_uint(high);
    if (!kSplit) continue;
    parts.pairs[i] =
        side == Side::kLeft ? ptx::to_bf16_pair(x - high, x) : ptx::to_bf16_pair(x, x - high);
  }
  return parts;
}

// Two lines of the left operand, for the two products of eight terms.
struct LeftOperand {
  uint4 high[2];
  uint4 pairs[2];
};

template <bool kSplit>
__device__ __forceinline__ LeftOperand left_operand(const Four& upper, const Four& lower) {
  const Parts a = parts_of<kSplit>(upper, Side::kLeft), b = parts_of<kSplit>(lower, Side::kLeft);
  const auto woven = [](const uint32_t* x, const uint32_t* y) {
    return uint4{x[0], y[0], x[1], y[1]};
  };
  return {{woven(a.high, b.high), woven(a.high + 2, b.high + 2)},
          {woven(a.pairs, b.pairs), woven(a.pairs + 2, b.pairs + 2)}};
}

// Tensor cores round their sums toward zero, which adds up. With kExact, they sum only two stages
// at a time, and ordinary additions do the rest.
template <class Product, bool kExact>
class LongSum {
 public:
  Product recent;

  __device__ __forceinline__ void end_stage(int stage) {
    if (stage % 2 == 0 || !kExact) return;
#pragma unroll
    for (int i = 0; i < Product::kSums; ++i) {
      earlier_[i] += recent.sums[i];
      recent.sums[i] = 0;
    }
  }

  // Call it once.
  __device__ __forceinline__ const Product& total() {
#pragma unroll
    for (int i = 0; i < Product::kSums; ++i) {
      if (kExact) recent.sums[i] += earlier_[i];
    }
    return recent;
  }

 private:
  float earlier_[Product::kSums] = {};
};

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
#endif
