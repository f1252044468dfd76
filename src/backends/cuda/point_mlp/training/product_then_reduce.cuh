// A matrix times a small square one, and then reduce_and_apply over each row of the result, in one
// launch. A block owns eight rows. Four threads split the k of each column, and then a warp reduces
// each row. Its twin is a gemm followed by reduce_and_apply.
//
// It has no mainloop: k is at most 128, so the square is read into registers at once.
#pragma once

#include "backends/cuda/launch_pdl.cuh"
#include "core/scalar.h"

namespace onecu {
namespace cuda {

constexpr int kMaxSquareWidth = 128;

// result [rows, width] = left [rows, width] x square [width, width]
// `left` must be older than the last kernel on the stream, as a weight is.
struct SquareProduct {
  const float *left, *square;
  float* result;
  int rows, width;
};

namespace square_product {

constexpr int kRows = 8;
constexpr int kParts = 4;
constexpr int kThreads = kParts * kMaxSquareWidth;

template <class Reducer>
__device__ __forceinline__ void reduce_row(const Reducer& reducer, int row, int width) {
  const int lane = threadIdx.x % 32;
  auto state = reducer.identity();
#pragma unroll
  for (int j = lane, i = 0; i < kMaxSquareWidth / 32; ++i, j += 32) {
    state = reducer.combine(state, j < width ? reducer.load(row, j, 0) : reducer.identity());
  }
  for (double& sum : state.sums) {
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  }
  if (lane == 0) state = reducer.store(row, 0, state);
  for (double& sum : state.sums) sum = __shfl_sync(~0U, sum, 0);
  for (int j = lane; j < width; j += 32) reducer.apply(row, j, 0, state);
}

template <class Reducer>
__global__ void __launch_bounds__(kThreads)
    product_then_reduce(const SquareProduct args, const Reducer reducer) {
  __shared__ __align__(16) float left[kMaxSquareWidth][kRows];
  __shared__ float parts[kParts][kRows][kMaxSquareWidth];
  const int top = blockIdx.x * kRows;
  const int column = threadIdx.x % kMaxSquareWidth;
  const int part = threadIdx.x / kMaxSquareWidth;
  const bool inside = column < args.width;

  if (threadIdx.x == 0) reducer.prefetch(top);
#pragma unroll
  for (int i = 0, row = part; i < kRows / kParts; ++i, row += kParts) {
    left[column][row] =
        inside && top + row < args.rows ? args.left[(top + row) * args.width + column] : 0.0F;
  }
  ptx::wait_for_earlier_kernels();
  float square[kMaxSquareWidth / kParts];
#pragma unroll
  for (int i = 0, k = part; i < kMaxSquareWidth / kParts; ++i, k += kParts) {
    square[i] = inside && k < args.width ? args.square[k * args.width + column] : 0.0F;
  }
  __syncthreads();
  float sums[kRows] = {};
#pragma unroll
  for (int i = 0; i < kMaxSquareWidth / kParts; ++i) {
    if (!inside || i * kParts >= args.width) break;
#pragma unroll
    for (int row = 0; row < kRows; ++row) sums[row] += left[i * kParts + part][row] * square[i];
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) parts[part][row][column] = sums[row];
  __syncthreads();

  const int row = threadIdx.x / 32;
  if (row >= kRows || top + row >= args.rows) return;
  for (int j = threadIdx.x % 32; j < args.width; j += 32) {
    args.result[(top + row) * args.width + j] =
        (parts[0][row][j] + parts[1][row][j]) + (parts[2][row][j] + parts[3][row][j]);
  }
  reduce_row(reducer, top + row, args.width);
}

}  // namespace square_product

// `reducer` is a Summing one, whose groups are the result's rows. Its load(row, j) may read the
// result at that place, and no other. Its prefetch(row) asks the cache for what eight rows will
// need.
template <class Reducer>
void product_then_reduce(const SquareProduct& args, const Reducer& reducer) {
  namespace own = square_product;
  launch_pdl_in_graph("product_then_reduce", own::product_then_reduce<Reducer>,
                      {dim3(ceil_div(args.rows, own::kRows)), dim3(own::kThreads), 0}, args,
                      reducer);
}

}  // namespace cuda
}  // namespace onecu
