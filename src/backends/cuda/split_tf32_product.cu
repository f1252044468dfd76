// Each operand is split into a high and a low tf32 part, and three of the four products are summed.
// Operands go from L1 straight to registers.
//
// A sum is that of its slices of 64 terms, in order. So a large product can give a warp all slices
// of its patch, and a small one can give each slice a warp, with the same result.
#include <cuda_fp16.h>

#include "backends/cuda/ptx/mma.cuh"
#include "backends/cuda/split_tf32_product.h"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace split_tf32 {

constexpr int kSliceDepth = RowProduct::kSliceDepth;

// Both kinds of result take two neighbouring columns, of which the first exists.
struct LinearResult {
  const float* bias;
  Activation activation;
  float* y;
  int n;

  __device__ void store(int row, int column, float left, float right) const {
    float* to = y + static_cast<int64_t>(row) * n + column;
    to[0] = activate(activation, left + __ldg(bias + column));
    if (column + 1 < n) to[1] = activate(activation, right + __ldg(bias + column + 1));
  }
};

struct PackedResult {
  PackLayout layout;
  __half* packed;

  __device__ void store(int row, int column, float left, float right) const {
    __half* matrix = packed + static_cast<int64_t>(column / kNarrowWidth) * layout.elements();
    *reinterpret_cast<__half2*>(matrix + layout.index(row, column % kNarrowWidth)) =
        __floats2half2_rn(left, right);
  }
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// A warp's 16 * kDown rows and 8 * kAcross columns of the result.
template <int kDown, int kAcross>
struct Patch {
  float sums[kDown][kAcross][4];

  // The four columns that a lane loads at once serve two products, which only reorders the terms.
  __device__ __forceinline__ static Patch of_slice(const RowProduct& product, int top, int left,
                                                   int slice) {
    const auto load = [&](const float* matrix, int row, int rows, int column, float(&high)[4],
                          float(&low)[4]) {
      const int64_t own_row = min(row + static_cast<int>(threadIdx.x / 4), rows - 1);
      const float4 four = __ldg(
          reinterpret_cast<const float4*>(matrix + own_row * product.k + slice * kSliceDepth) +
          column / 4 + threadIdx.x % 4);
      const float values[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        high[i] = __uint_as_float(__float_as_uint(values[i]) & 0xffffe000);
        low[i] = values[i] - high[i];
      }
    };
    Patch patch{};
#pragma unroll
    for (int column = 0; column < kSliceDepth; column += 16) {
      float a[2][2 * kDown][4], b[2][kAcross][4];  // High, then low.
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i)
        load(product.a, top + 8 * i, product.m, column, a[0][i], a[1][i]);
#pragma unroll
      for (int j = 0; j < kAcross; ++j)
        load(product.b, left + 8 * j, product.n, column, b[0][j], b[1][j]);
#pragma unroll
      for (int step = 0; step < 6; ++step) {
        const int k = step / 3 * 2, of_a = step % 3 == 0, of_b = step % 3 == 1;
#pragma unroll
        for (int i = 0; i < kDown * kAcross; ++i) {
          ptx::mma_tf32(patch.sums[i / kAcross][i % kAcross], a[of_a][i / kAcross * 2] + k,
                        a[of_a][i / kAcross * 2 + 1] + k, b[of_b][i % kAcross] + k);
        }
      }
    }
    return patch;
  }

  __device__ __forceinline__ void add(const Patch& other) {
#pragma unroll
    for (int i = 0; i < 4 * kDown * kAcross; ++i) {
      sums[i / 4 / kAcross][i / 4 % kAcross][i % 4] +=
          other.sums[i / 4 / kAcross][i / 4 % kAcross][i % 4];
    }
  }

  template <class Result>
  __device__ __forceinline__ void store(const RowProduct& product, int top, int left,
                                        const Result& result) const {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const int row = top + 8 * i + threadIdx.x / 4;
        const int column = left + 8 * j + threadIdx.x % 4 * 2;
        const float* pair = sums[i / 2][j] + i % 2 * 2;
        if (row < product.m && column < product.n) result.store(row, column, pair[0], pair[1]);
      }
    }
  }
};
#endif

// A block takes 64 x 64 of the result.
template <class Result>
__global__ void __launch_bounds__(128)
    warp_to_each_patch(const RowProduct product, const Result result) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const int top = 64 * blockIdx.y + threadIdx.y / 2 * 32;
  const int left = 64 * blockIdx.x + threadIdx.y % 2 * 32;
  Patch<2, 4> total{};
  for (int slice = 0; slice < product.k / kSliceDepth; ++slice) {
    total.add(Patch<2, 4>::of_slice(product, top, left, slice));
  }
  total.store(product, top, left, result);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

// A block takes 16 x 16 of the result.
template <class Result>
__global__ void __launch_bounds__(32 * RowProduct::kMaxSlices)
    warp_to_each_slice(const RowProduct product, const Result result) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __shared__ __align__(16) Patch<1, 2> slices[RowProduct::kMaxSlices][32];
  const int top = 16 * blockIdx.y;
  const int left = 16 * blockIdx.x;
  slices[threadIdx.y][threadIdx.x] = Patch<1, 2>::of_slice(product, top, left, threadIdx.y);
  __syncthreads();
  if (threadIdx.y != 0) return;
  Patch<1, 2> total{};
  for (unsigned slice = 0; slice < blockDim.y; ++slice) total.add(slices[slice][threadIdx.x]);
  total.store(product, top, left, result);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <class Result>
void launch(const RowProduct& product, const Result& result) {
  const auto blocks_of = [&](int edge) {
    return dim3(ceil_div(product.n, edge), ceil_div(product.m, edge));
  };
  if (int64_t{product.m} * product.n >= int64_t{1536} * gpu_info().multiprocessors) {
    warp_to_each_patch<<<blocks_of(64), dim3(32, 4), 0, current_stream()>>>(product, result);
  } else {
    warp_to_each_slice<<<blocks_of(16), dim3(32, product.k / kSliceDepth), 0, current_stream()>>>(
        product, result);
  }
  check_launch("split_tf32_product");
}

}  // namespace split_tf32

void split_tf32_linear(const RowProduct& product, const float* bias, Activation activation,
                       float* y) {
  split_tf32::launch(product, split_tf32::LinearResult{bias, activation, y, product.n});
}

void split_tf32_pack(const RowProduct& product, const PackLayout& layout, void* packed) {
  split_tf32::launch(product, split_tf32::PackedResult{layout, static_cast<__half*>(packed)});
}

}  // namespace cuda
}  // namespace onecu
