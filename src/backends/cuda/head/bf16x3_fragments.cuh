// The arithmetic of gemm_bf16x3.h. Each fp32 operand is split into a high and a low bf16 part,
// which together keep its range and 16 of its bits. Of the four products of those parts, low times
// low is dropped.
//
// k is cut into slices of 64. Each slice is accumulated from zero, and the slices are then added in
// order. So one warp can take all slices of a large product, and a small product can give each
// slice its own warp (split-K), with the same bits.
#pragma once

#include "backends/cuda/head/gemm_bf16x3.h"
#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/tile/half_pairs.cuh"

namespace onecu {
namespace cuda {

constexpr int kSliceSteps = Bf16x3Layer::kSliceDepth / 16;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Four values of a row that are neighbours along k. Lane 4g + t has those from 4t of every 16. That
// is not mma.sync's own order, but both operands use it, so it only reorders the sum.
struct alignas(16) Bf16x3Fragment {
  uint32_t high[2], low[2];

  __device__ __forceinline__ static Bf16x3Fragment of(const float4& four) {
    const auto rest = [](uint32_t pair, float left, float right) {
      return ptx::to_bf16_pair(left - half_pair::low_bf16(pair),
                               right - half_pair::high_bf16(pair));
    };
    const uint32_t first = ptx::to_bf16_pair(four.x, four.y),
                   second = ptx::to_bf16_pair(four.z, four.w);
    return {{first, second}, {rest(first, four.x, four.y), rest(second, four.z, four.w)}};
  }
};

// A warp's 16 * kDown rows and 8 * kAcross columns of a result.
template <int kDown, int kAcross>
struct Bf16x3Tile {
  float accumulators[kDown][kAcross][4];

  // Adds the product of 16 values of k. a_at(i) gives the lane's fragment of the tile's row 8i + g,
  // and b_at(j) gives that of its column 8j + g.
  template <class A, class B>
  __device__ __forceinline__ void add_step(const A& a_at, const B& b_at) {
    Bf16x3Fragment a[2 * kDown], b[kAcross];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) a[i] = a_at(i);
#pragma unroll
    for (int j = 0; j < kAcross; ++j) b[j] = b_at(j);
#pragma unroll
    for (int part = 0; part < 3; ++part) {
#pragma unroll
      for (int n = 0; n < kDown * kAcross; ++n) {
        const Bf16x3Fragment &upper = a[n / kAcross * 2], &lower = a[n / kAcross * 2 + 1];
        ptx::mma_bf16(accumulators[n / kAcross][n % kAcross], part == 0 ? upper.low : upper.high,
                      part == 0 ? lower.low : lower.high,
                      part == 1 ? b[n % kAcross].low : b[n % kAcross].high);
      }
    }
  }

  __device__ __forceinline__ void add(const Bf16x3Tile& other) {
#pragma unroll
    for (int i = 0; i < 4 * kDown * kAcross; ++i) {
      accumulators[i / 4 / kAcross][i / 4 % kAcross][i % 4] +=
          other.accumulators[i / 4 / kAcross][i / 4 % kAcross][i % 4];
    }
  }

  // Columns 8j + 2t and the next, of row 8i + g.
  __device__ float2 pair(int i, int j) const {
    return {accumulators[i / 2][j][i % 2 * 2], accumulators[i / 2][j][i % 2 * 2 + 1]};
  }
};

// Points at the lane's values of the first step, for the eight rows from `top` of a [rows, k]
// matrix. Step s is at [4 * s]. Rows past the last repeat it. threadIdx.x must be the lane.
__device__ __forceinline__ const float4* float_fragment_at(const float* matrix, int rows, int k,
                                                           int top) {
  const int64_t row = min(top + static_cast<int>(threadIdx.x / 4), rows - 1);
  return reinterpret_cast<const float4*>(matrix + row * k) + threadIdx.x % 4;
}

// The same for a packed weight, in which step s is at [32 * s].
__device__ __forceinline__ const Bf16x3Fragment* weight_fragment_at(const Bf16x3Layer& layer,
                                                                    int top) {
  return static_cast<const Bf16x3Fragment*>(layer.weight) +
         min(top, layer.out - 1) / 8 * 2 * layer.in + threadIdx.x;
}
#endif

}  // namespace cuda
}  // namespace onecu
