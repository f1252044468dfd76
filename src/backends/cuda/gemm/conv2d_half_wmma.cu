// The fp16 convolution for any card with tensor cores. See HalfConvArgs.
//
// A block owns 128 pixels by 64 filters, and each of its eight warps 32 by 32. While one step of
// the depth is multiplied from shared memory, the next is on its way to registers.
#include "backends/cuda/gemm/conv2d_half_wmma.h"
#include "backends/cuda/launch_pdl.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#include <mma.h>
#endif

namespace onecu {
namespace cuda {
namespace half_conv_wmma {

constexpr int kThreads = 256;
constexpr int kPixels = 128;
constexpr int kFilters = 64;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
constexpr int kRowsPerPass = kThreads / kPiecesPerStep;
constexpr int kPixelPasses = kPixels / kRowsPerPass;
constexpr int kPasses = (kPixels + kFilters) / kRowsPerPass;

// Rows are padded by 16 bytes, so that those of a fragment fall in different banks.
constexpr int kOperandStride = 8 * (kPiecesPerStep + 1);
constexpr int kSumStride = kFilters + 4;
union alignas(32) Shared {
  EightHalves operands[kPixels + kFilters][kPiecesPerStep + 1];
  float sums[kPixels][kSumStride];
};

namespace wmma = nvcuda::wmma;
using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

__device__ __forceinline__ void multiply_step(const Shared& shared, int pixel, int filter,
                                              Sums (&sums)[2][2]) {
  const auto at = [&](int row, int piece) {
    return reinterpret_cast<const __half*>(&shared.operands[row][piece]);
  };
#pragma unroll
  for (int piece = 0; piece < kPiecesPerStep; piece += 2) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> pixels[2];
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> filters[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      wmma::load_matrix_sync(pixels[i], at(pixel + 16 * i, piece), kOperandStride);
      wmma::load_matrix_sync(filters[i], at(kPixels + filter + 16 * i, piece), kOperandStride);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      wmma::mma_sync(sums[i / 2][i % 2], pixels[i / 2], filters[i % 2], sums[i / 2][i % 2]);
    }
  }
}
#endif

__global__ void __launch_bounds__(kThreads)
    conv2d_half_wmma(const HalfConvArgs args, unsigned filter_tiles) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  __shared__ Shared shared;
  const int first_pixel = blockIdx.x / filter_tiles * kPixels;
  const int first_filter = blockIdx.x % filter_tiles * kFilters;
  const int row = threadIdx.x / kPiecesPerStep, piece = threadIdx.x % kPiecesPerStep;
  const int warp_pixel = threadIdx.x / 64 * 32, warp_filter = threadIdx.x / 32 % 2 * 32;
  ConvWindow windows[kPixelPasses];
  Sums sums[2][2];
#pragma unroll
  for (int i = 0; i < kPixelPasses; ++i) {
    windows[i] = args.window_of(first_pixel + row + i * kRowsPerPass);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) wmma::fill_fragment(sums[i / 2][i % 2], 0.0F);
  FilterTap tap = args.tap_at(piece);
  ptx::wait_for_earlier_kernels();

  for (int step = 0; step < args.steps; ++step, args.advance(tap)) {
    EightHalves next[kPasses] = {};
#pragma unroll
    for (int i = 0; i < kPixelPasses; ++i) {
      if (args.covers(windows[i], tap)) next[i] = *args.input_at(windows[i], tap);
    }
#pragma unroll
    for (int i = kPixelPasses; i < kPasses; ++i) {
      const int filter = first_filter + row + (i - kPixelPasses) * kRowsPerPass;
      if (filter < args.filters) next[i] = *args.weights_at(step, filter, piece);
    }
    if (step > 0) multiply_step(shared, warp_pixel, warp_filter, sums);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPasses; ++i) shared.operands[row + i * kRowsPerPass][piece] = next[i];
    __syncthreads();
  }
  multiply_step(shared, warp_pixel, warp_filter, sums);
  __syncthreads();

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    wmma::store_matrix_sync(&shared.sums[warp_pixel + i / 2 * 16][warp_filter + i % 2 * 16],
                            sums[i / 2][i % 2], kSumStride, wmma::mem_row_major);
  }
  __syncthreads();
  static_assert(kFilters == 8 * kPiecesPerStep, "a thread stores the piece that it gathered");
  for (int pixel = row; pixel < kPixels; pixel += kRowsPerPass) {
    float eight[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) eight[i] = shared.sums[pixel][8 * piece + i];
    args.store(first_pixel + pixel, first_filter / 8 + piece, eight);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

void launch(const HalfConvArgs& args) {
  const auto filter_tiles = static_cast<unsigned>(ceil_div(args.filters, kFilters));
  launch_chained("conv2d_half_wmma", conv2d_half_wmma,
                 {dim3(ceil_div(args.rows, kPixels) * filter_tiles), dim3(kThreads), 0}, args,
                 filter_tiles);
}

}  // namespace half_conv_wmma

void conv2d_half_wmma(const HalfConvArgs& args) { half_conv_wmma::launch(args); }

}  // namespace cuda
}  // namespace onecu
