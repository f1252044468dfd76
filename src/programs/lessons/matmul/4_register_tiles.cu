// A thread keeps 8 x 8 sums in registers, so 16 values from shared memory feed 64 multiply-adds.
// Its rows and columns lie 16 apart, which leaves neighbouring threads at neighbouring addresses.
#include "product.cuh"

namespace lessons {
namespace register_tiles {

constexpr int kTile = 128, kDepth = 16, kThreads = 256;

__global__ void __launch_bounds__(kThreads, 2)
    matmul_register_tiles(Matrix<float> a, Matrix<float> b, Matrix<float> c) {
  __shared__ float a_tile[kTile][kDepth + 1], b_tile[kDepth][kTile];
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int y = threadIdx.x / 16, x = threadIdx.x % 16;
  float sums[8][8] = {};
  for (int first = 0; first < a.columns; first += kDepth) {
    for (int step = 0; step < kTile * kDepth; step += kThreads) {
      const int i = step + threadIdx.x;
      a_tile[i / kDepth][i % kDepth] = a.or_zero(top + i / kDepth, first + i % kDepth);
      b_tile[i / kTile][i % kTile] = b.or_zero(first + i / kTile, left + i % kTile);
    }
    __syncthreads();
    for (int k = 0; k < kDepth; ++k) {
      for (int i = 0; i < 8; ++i) {
        for (int j = 0; j < 8; ++j) sums[i][j] += a_tile[y + 16 * i][k] * b_tile[k][x + 16 * j];
      }
    }
    __syncthreads();
  }
  // An array stays in registers only if every index is a constant, so these loops must unroll.
#pragma unroll
  for (int i = 0; i < 8; ++i) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int row = top + y + 16 * i, column = left + x + 16 * j;
      if (c.has(row, column)) c(row, column) = sums[i][j];
    }
  }
}

void solve(const Product<float>& p) {
  matmul_register_tiles<<<p.tiles(kTile, kTile), kThreads>>>(p.a, p.b, p.c);
}

const AddRung rung("register_tiles", solve);

}  // namespace register_tiles
}  // namespace lessons
