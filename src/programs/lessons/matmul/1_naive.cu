// A thread for each element of C. A warp's threads take 32 different rows, so every load of A
// touches 32 sectors of memory and uses an eighth of each.
#include "product.cuh"

namespace lessons {
namespace naive_matmul {

__global__ void matmul_naive(Matrix<float> a, Matrix<float> b, Matrix<float> c) {
  const int row = blockIdx.y * 32 + threadIdx.x;
  const int column = blockIdx.x * 32 + threadIdx.y;
  if (!c.has(row, column)) return;
  float sum = 0;
  for (int k = 0; k < a.columns; ++k) sum += a(row, k) * b(k, column);
  c(row, column) = sum;
}

void solve(const Product<float>& p) {
  matmul_naive<<<p.tiles(32, 32), dim3(32, 32)>>>(p.a, p.b, p.c);
}

const AddRung rung("naive", solve);

}  // namespace naive_matmul
}  // namespace lessons
