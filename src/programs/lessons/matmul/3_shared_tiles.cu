// A block copies a tile of A and one of B into shared memory, so each value that it loads from
// global memory serves 32 threads. Zeros fill what hangs over an edge.
#include "product.cuh"

namespace lessons {
namespace shared_tiles {

constexpr int kTile = 32;

__global__ void matmul_shared_tiles(Matrix<float> a, Matrix<float> b, Matrix<float> c) {
  __shared__ float a_tile[kTile][kTile], b_tile[kTile][kTile];
  const int y = threadIdx.y, x = threadIdx.x;
  const int row = blockIdx.y * kTile + y, column = blockIdx.x * kTile + x;
  float sum = 0;
  for (int first = 0; first < a.columns; first += kTile) {
    a_tile[y][x] = a.or_zero(row, first + x);
    b_tile[y][x] = b.or_zero(first + y, column);
    __syncthreads();  // The tiles are whole.
    for (int k = 0; k < kTile; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();  // Nobody reads them any more.
  }
  if (c.has(row, column)) c(row, column) = sum;
}

void solve(const Product<float>& p) {
  matmul_shared_tiles<<<p.tiles(kTile, kTile), dim3(kTile, kTile)>>>(p.a, p.b, p.c);
}

const AddRung rung("shared_tiles", solve);

}  // namespace shared_tiles
}  // namespace lessons
