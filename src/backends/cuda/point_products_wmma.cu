// a' b for two tall fp16 matrices. A block sums one run of rows, 64 at a time; the next 64 wait in
// registers. Its eight warps share the result's 16 x 16 squares, each keeping to one column of
// them. No atomics are used, so the sums are the same in every run.
#include <algorithm>

#include "backends/cuda/half_pieces.cuh"
#include "backends/cuda/point_products_wmma.h"
#include "core/cuda_check.h"
#include "core/scalar.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#include <mma.h>
#endif

namespace onecu {
namespace cuda {
namespace point_products {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kBlocksPerSm = 2;

__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    point_products_wmma(const PointProductsArgs args) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  namespace wmma = nvcuda::wmma;
  using Fetch = RowFetch<kThreads, 4>;
  __shared__ __align__(128) __half staged[2][Fetch::kRows * kStagedStride];
  const bool same = args.a.data == args.b.data;
  const __half* staged_b = staged[same ? 0 : 1];

  const int64_t group_begin = args.groups > 1 ? args.segments.begin(blockIdx.y) : 0;
  const int64_t group_end = args.groups > 1 ? args.segments.end(blockIdx.y) : args.segments.rows;
  const int share = static_cast<int>(ceil_div(group_end - group_begin, args.parts));
  const int begin = static_cast<int>(group_begin) + share * blockIdx.x;
  const int end = min(begin + share, static_cast<int>(group_end));

  const int warp = threadIdx.x / 32;
  const int b_column = warp * 16 % args.b.stride;
  const int a_first = warp * 16 / args.b.stride * 16;
  const int a_step = kWarps * 16 / args.b.stride * 16;
  const bool sums_a = warp * 16 < args.a.stride;

  wmma::fragment<wmma::accumulator, 16, 16, 16, float> products[kMaxHalfWidth / 16], a_sums;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::col_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> b;
#pragma unroll
  for (auto& square : products) wmma::fill_fragment(square, 0.0F);
  wmma::fill_fragment(a_sums, 0.0F);

  Fetch next_a, next_b;
  next_a.fetch(args.a, begin, end);
  next_b.fetch(args.b, begin, same ? begin : end);
  for (int row = begin; row < end; row += Fetch::kRows) {
    next_a.stage(args.a.stride, staged[0]);
    if (!same) next_b.stage(args.b.stride, staged[1]);
    __syncthreads();
    next_a.fetch(args.a, row + Fetch::kRows, end);
    if (!same) next_b.fetch(args.b, row + Fetch::kRows, end);
#pragma unroll 1
    for (int k = 0; k < Fetch::kRows * kStagedStride; k += 16 * kStagedStride) {
      wmma::load_matrix_sync(b, staged_b + k + b_column, kStagedStride);
#pragma unroll
      for (int i = 0; i < kMaxHalfWidth / 16; ++i) {
        if (a_first + i * a_step >= args.a.stride) break;
        wmma::load_matrix_sync(a, staged[0] + k + a_first + i * a_step, kStagedStride);
        wmma::mma_sync(products[i], a, b, products[i]);
      }
      if (sums_a) {
        wmma::fill_fragment(b, __float2half_rn(1.0F));
        wmma::load_matrix_sync(a, staged[0] + k + warp * 16, kStagedStride);
        wmma::mma_sync(a_sums, a, b, a_sums);
      }
    }
    __syncthreads();
  }

  float* result = args.matrix(blockIdx.y, blockIdx.x);
#pragma unroll
  for (int i = 0; i < kMaxHalfWidth / 16; ++i) {
    if (a_first + i * a_step >= args.a.stride) break;
    wmma::store_matrix_sync(result + (a_first + i * a_step) * args.row_floats() + b_column,
                            products[i], args.row_floats(), wmma::mem_row_major);
  }
  if (sums_a) {
    wmma::store_matrix_sync(result + warp * 16 * args.row_floats() + args.b.stride, a_sums,
                            args.row_floats(), wmma::mem_row_major);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace point_products

int point_product_parts(int64_t rows, int groups) {
  constexpr int64_t kFewestRows = 256;
  const int resident = point_products::kBlocksPerSm * gpu_info().multiprocessors;
  return static_cast<int>(
      std::min<int64_t>(std::max(resident / groups, 1), ceil_div(rows, kFewestRows * groups)));
}

void point_products_wmma(const PointProductsArgs& args) {
  point_products::point_products_wmma<<<dim3(args.parts, args.groups), point_products::kThreads, 0,
                                        current_stream()>>>(args);
  check_launch("point_products_wmma");
}

}  // namespace cuda
}  // namespace onecu
