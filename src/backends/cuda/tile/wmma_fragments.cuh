// The WMMA fragments that all kernels use, from sm_70 on: 16 x 16 x 16, with fp16 operands and fp32
// accumulators. Both operands are contiguous along k.
#pragma once

#include <type_traits>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#include <mma.h>

namespace onecu {
namespace cuda {

namespace wmma = nvcuda::wmma;
using WmmaA = wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major>;
using WmmaB = wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major>;
using WmmaAccumulator = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

// A warp's 16 * kDown rows and 16 * kAcross columns of a result, starting from zero.
template <int kDown, int kAcross>
struct WmmaTile {
  WmmaAccumulator at[kDown][kAcross];

  __device__ __forceinline__ WmmaTile() {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i)
      wmma::fill_fragment(at[i / kAcross][i % kAcross], 0.0F);
  }

  // Adds the product of 16 values of k. `a` and `b` point at the tile's first row and first column,
  // and the strides are in halves. With kKMajor false, k is the strided dimension of both operands.
  template <bool kKMajor = true>
  __device__ __forceinline__ void add_step(const __half* a, int a_stride, const __half* b,
                                           int b_stride) {
    using ALayout = std::conditional_t<kKMajor, wmma::row_major, wmma::col_major>;
    using BLayout = std::conditional_t<kKMajor, wmma::col_major, wmma::row_major>;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, ALayout> rows[kDown];
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      wmma::load_matrix_sync(rows[i], a + 16 * i * (kKMajor ? a_stride : 1), a_stride);
    }
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, BLayout> columns;
      wmma::load_matrix_sync(columns, b + 16 * j * (kKMajor ? b_stride : 1), b_stride);
#pragma unroll
      for (int i = 0; i < kDown; ++i) wmma::mma_sync(at[i][j], rows[i], columns, at[i][j]);
    }
  }
};

// The weights of 32 channels for 16 * kSteps inputs, which a warp keeps in registers while it
// passes over many rows.
template <int kSteps>
struct WmmaWeights {
  WmmaB fragments[2][kSteps];

  // `weight` is in PackOrder::kBlocks16.
  __device__ __forceinline__ void load(const __half* weight) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      wmma::load_matrix_sync(fragments[i / kSteps][i % kSteps], weight + i * 256, 16);
    }
  }

  // Multiplies 16 * kDown rows of shared memory, `stride` halves apart, by the weights.
  template <int kDown>
  __device__ __forceinline__ WmmaTile<kDown, 2> multiply(const __half* rows, int stride) const {
    WmmaTile<kDown, 2> tile;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        WmmaA a;
        wmma::load_matrix_sync(a, rows + 16 * i * stride + 16 * step, stride);
        wmma::mma_sync(tile.at[i][0], a, fragments[0][step], tile.at[i][0]);
        wmma::mma_sync(tile.at[i][1], a, fragments[1][step], tile.at[i][1]);
      }
    }
    return tile;
  }
};

}  // namespace cuda
}  // namespace onecu
#endif
