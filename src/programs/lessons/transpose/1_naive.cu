// A thread for each element. A warp reads a piece of a row, and so writes a piece of a column: 32
// sectors, four bytes of each.
#include "flip.cuh"

namespace lessons {
namespace naive_transpose {

__global__ void transpose_naive(Matrix<float> in, Matrix<float> out) {
  const int row = blockIdx.x * 32 + threadIdx.y, column = blockIdx.y * 32 + threadIdx.x;
  if (in.has(row, column)) out(column, row) = in(row, column);
}

void solve(const Flip& flip) {
  transpose_naive<<<flip.tiles(32), dim3(32, 32)>>>(flip.in, flip.out);
}

const AddRung rung("naive", solve);

}  // namespace naive_transpose
}  // namespace lessons
