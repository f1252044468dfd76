// Every load moves four floats. For that a thread's rows and columns come in runs of four, and A's
// tile is stored transposed, so that a run of rows is contiguous too.
#include "product.cuh"

namespace lessons {
namespace vector_loads {

constexpr int kTile = 128, kDepth = 16, kThreads = 256;

__global__ void __launch_bounds__(kThreads, 2)
    matmul_vector_loads(Matrix<float> a, Matrix<float> b, Matrix<float> c) {
  __shared__ Vector<float> a_tile[kDepth][kTile / 4 + 1], b_tile[kDepth][kTile / 4];
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int y = threadIdx.x / 16, x = threadIdx.x % 16;
  const int a_row = threadIdx.x / 4, a_k = threadIdx.x % 4 * 4;  // What this thread copies.
  const int b_k = threadIdx.x / 32, b_run = threadIdx.x % 32;
  Vector<float> sums[8][2] = {};
  for (int first = 0; first < a.columns; first += kDepth) {
    // Both loads of A and of B are on their way before any is used. B's gap only reaches C's.
    Vector<float> a_loaded[2], b_loaded[2];
    for (int i = 0; i < 2; ++i) {
      a_loaded[i] = a.vector_if_inside(top + a_row + 64 * i, first + a_k);
      b_loaded[i] = b.vector_if_inside(first + b_k + 8 * i, left + 4 * b_run);
    }
    for (int i = 0; i < 2; ++i) {
      const Vector<float> run = a.without_gap(a_loaded[i], first + a_k);
      for (int j = 0; j < 4; ++j)
        a_tile[a_k + j][a_row / 4 + 16 * i].values[a_row % 4] = run.values[j];
      b_tile[b_k + 8 * i][b_run] = b_loaded[i];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const Vector<float> from_a[] = {a_tile[k][y], a_tile[k][y + 16]};
      const Vector<float> from_b[] = {b_tile[k][x], b_tile[k][x + 16]};
      for (int i = 0; i < 8; ++i) {
        for (int j = 0; j < 8; ++j) {
          sums[i][j / 4].values[j % 4] += from_a[i / 4].values[i % 4] * from_b[j / 4].values[j % 4];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = top + i / 4 * 64 + 4 * y + i % 4;
    for (int j = 0; j < 2; ++j) c.store_vector(row, left + 64 * j + 4 * x, sums[i][j]);
  }
}

void solve(const Product<float>& p) {
  matmul_vector_loads<<<p.tiles(kTile, kTile), kThreads>>>(p.a, p.b, p.c);
}

const AddRung rung("vector_loads", solve);

}  // namespace vector_loads
}  // namespace lessons
