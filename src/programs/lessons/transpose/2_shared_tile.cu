// The turn is made in shared memory, so global memory is both read and written along its rows. But
// a column of the tile lies in one bank, and a warp's read of it takes 32 turns.
#include "flip.cuh"

namespace lessons {
namespace shared_tile {

constexpr int kTile = 64, kRowsAtOnce = 8;

__global__ void transpose_shared_tile(Matrix<float> in, Matrix<float> out) {
  __shared__ float tile[kTile][kTile];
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
  transpose_shared_tile<<<flip.tiles(kTile), dim3(kTile, kRowsAtOnce)>>>(flip.in, flip.out);
}

const AddRung rung("shared_tile", solve);

}  // namespace shared_tile
}  // namespace lessons
