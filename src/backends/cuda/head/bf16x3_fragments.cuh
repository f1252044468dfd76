// The arithmetic of split_product.h. Each fp32 operand is split into a high and a low bf16 part,
// which keeps its range and 16 of its bits, and three of the four products are summed.
//
// A sum is that of its slices of 64 terms, in order. So a large product can give a warp all slices
// of its patch, and a small one can give each slice a warp, with the same result.
#pragma once

#include "backends/cuda/head/gemm_bf16x3.h"
#include "backends/cuda/ptx/mma.cuh"

namespace onecu {
namespace cuda {

constexpr int kSliceSteps = SplitLayer::kSliceDepth / 16;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Four neighbouring terms of a row. Lane 4g + t has those from 4t of every 16, which only reorders
// the sum.
struct alignas(16) SplitTerms {
  uint32_t high[2], low[2];

  __device__ __forceinline__ static SplitTerms of(const float4& four) {
    const auto rest = [](uint32_t pair, float left, float right) {
      return ptx::to_bfloats(left - __uint_as_float(pair << 16),
                             right - __uint_as_float(pair & 0xffff0000));
    };
    const uint32_t first = ptx::to_bfloats(four.x, four.y),
                   second = ptx::to_bfloats(four.z, four.w);
    return {{first, second}, {rest(first, four.x, four.y), rest(second, four.z, four.w)}};
  }
};

// A warp's 16 * kDown rows and 8 * kAcross columns of a result.
template <int kDown, int kAcross>
struct Patch {
  float sums[kDown][kAcross][4];

  // Adds 16 terms. a_at(i) gives the lane's of the patch's row 8i + g, and b_at those of its
  // column.
  template <class A, class B>
  __device__ __forceinline__ void add_step(const A& a_at, const B& b_at) {
    SplitTerms a[2 * kDown], b[kAcross];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) a[i] = a_at(i);
#pragma unroll
    for (int j = 0; j < kAcross; ++j) b[j] = b_at(j);
#pragma unroll
    for (int part = 0; part < 3; ++part) {
#pragma unroll
      for (int n = 0; n < kDown * kAcross; ++n) {
        const SplitTerms &upper = a[n / kAcross * 2], &lower = a[n / kAcross * 2 + 1];
        ptx::mma_bfloats(sums[n / kAcross][n % kAcross], part == 0 ? upper.low : upper.high,
                         part == 0 ? lower.low : lower.high,
                         part == 1 ? b[n % kAcross].low : b[n % kAcross].high);
      }
    }
  }

  __device__ __forceinline__ void add(const Patch& other) {
#pragma unroll
    for (int i = 0; i < 4 * kDown * kAcross; ++i) {
      sums[i / 4 / kAcross][i / 4 % kAcross][i % 4] +=
          other.sums[i / 4 / kAcross][i / 4 % kAcross][i % 4];
    }
  }

  // Columns 8j + 2t and the next, of row 8i + g.
  __device__ float2 pair(int i, int j) const {
    return {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
  }
};

// Where the lane's terms of step 0 are, for eight rows from `top` of [rows, k]. Each step is four
// on. Rows past the last repeat it. A block's x dimension must be the lane.
__device__ __forceinline__ const float4* float_terms(const float* matrix, int rows, int k,
                                                     int top) {
  const int64_t row = min(top + static_cast<int>(threadIdx.x / 4), rows - 1);
  return reinterpret_cast<const float4*>(matrix + row * k) + threadIdx.x % 4;
}

// The same in a split weight, where each step is 32 on.
__device__ __forceinline__ const SplitTerms* weight_terms(const SplitLayer& layer, int top) {
  return static_cast<const SplitTerms*>(layer.weight) + min(top, layer.out - 1) / 8 * 2 * layer.in +
         threadIdx.x;
}
#endif

}  // namespace cuda
}  // namespace onecu
