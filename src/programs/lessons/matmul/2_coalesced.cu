// The same, with x and y swapped. A warp now shares one element of A, and reads 32 neighbours of B
// as four whole sectors.
#include "product.cuh"

namespace lessons {
namespace coalesced {

__global__ void matmul_coalesced(Matrix<float> a, Matrix<float> b, Matrix<float> c) {
  const int row = blockIdx.y * 32 + threadIdx.y;
  const int column = blockIdx.x * 32 + threadIdx.x;
  if (!c.has(row, column)) return;
  float sum = 0;
  for (int k = 0; k < a.columns; ++k) sum += a(row, k) * b(k, column);
  c(row, column) = sum;
}

void solve(const Product<float>& p) {
  matmul_coalesced<<<p.tiles(32, 32), dim3(32, 32)>>>(p.a, p.b, p.c);
}

const AddRung rung("coalesced", solve);

}  // namespace coalesced
}  // namespace lessons
