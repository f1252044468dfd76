// One unused word at the end of each row moves the next row on by a bank, so a column of the tile
// lies in all 32.
#include "flip.cuh"

namespace lessons {
namespace padded_tile {

constexpr int kTile = 64, kRowsAtOnce = 8;

__global__ void transpose_padded_tile(Matrix<float> in, Matrix<float> out) {
  __shared__ float tile[kTile][kTile + 1];
  const int top = blockIdx.x * kTile, left = blockIdx.y * kTile, x = threadIdx.x;
#pragma unroll
  for (int step = 0; step < kTile; step += kRowsAtOnce) {
    const int y = step + threadIdx.y;
    tile[y][x] = in.or_zero(top + y, left + x);
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kTile; step += kRowsAtOnce) {
    const int y = step + threadIdx.y;
    if (out.has(left + y, top + x)) out(left + y, top + x) = tile[x][y];
  }
}

void solve(const Flip& flip) {
  transpose_padded_tile<<<flip.tiles(kTile), dim3(kTile, kRowsAtOnce)>>>(flip.in, flip.out);
}

const AddRung rung("padded_tile", solve);

}  // namespace padded_tile
}  // namespace lessons
