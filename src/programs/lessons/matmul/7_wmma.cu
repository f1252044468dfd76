// Tensor cores, through the portable WMMA interface: a warp multiplies 16 x 16 fragments of fp16
// into fp32 sums. Each of eight warps owns 64 x 32 of the tile.
#include <mma.h>

#include "product.cuh"

namespace lessons {
namespace wmma_tiles {

constexpr int kTile = 128, kThreads = 256;

__global__ void __launch_bounds__(kThreads, 2)
    matmul_wmma(Matrix<half> a, Matrix<half> b, Matrix<float> c) {
#if __CUDA_ARCH__ >= 700
  namespace wmma = nvcuda::wmma;
  constexpr int kDepth = 32;
  // Eight more halves in a row put the rows of a fragment in different banks.
  __shared__ __align__(32) half a_tile[kTile][kDepth + 8], b_tile[kDepth][kTile + 8];
  __shared__ __align__(32) float finished[kThreads / 32][16][16];
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int warp = threadIdx.x / 32, y = warp / 4 * 64, x = warp % 4 * 32;

  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[4][2];
  for (int i = 0; i < 8; ++i) wmma::fill_fragment(sums[i / 2][i % 2], 0);
  // The next slice is loaded while this one is multiplied. B's gap only reaches C's.
  constexpr int kLoads = kTile * kDepth / 8 / kThreads;
  Vector<half> a_next[kLoads], b_next[kLoads];
  const auto fetch = [&](int first) {
    for (int load = 0; load < kLoads; ++load) {
      const int i = 8 * (load * kThreads + threadIdx.x);
      a_next[load] = a.vector_if_inside(top + i / kDepth, first + i % kDepth);
      b_next[load] = b.vector_if_inside(first + i / kTile, left + i % kTile);
    }
  };
  fetch(0);
  for (int first = 0; first < a.columns; first += kDepth) {
    for (int load = 0; load < kLoads; ++load) {
      const int i = 8 * (load * kThreads + threadIdx.x);
      reinterpret_cast<Vector<half>&>(a_tile[i / kDepth][i % kDepth]) =
          a.without_gap(a_next[load], first + i % kDepth);
      reinterpret_cast<Vector<half>&>(b_tile[i / kTile][i % kTile]) = b_next[load];
    }
    __syncthreads();
    fetch(first + kDepth);
    for (int k = 0; k < kDepth; k += 16) {
      wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> from_a;
      wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> from_b[2];
      for (int j = 0; j < 2; ++j) {
        wmma::load_matrix_sync(from_b[j], &b_tile[k][x + 16 * j], kTile + 8);
      }
      for (int i = 0; i < 4; ++i) {
        wmma::load_matrix_sync(from_a, &a_tile[y + 16 * i][k], kDepth + 8);
        for (int j = 0; j < 2; ++j) wmma::mma_sync(sums[i][j], from_a, from_b[j], sums[i][j]);
      }
    }
    __syncthreads();
  }
  // Which lane holds which sum is not specified, so bounds are tested on a copy in shared memory.
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    wmma::store_matrix_sync(finished[warp][0], sums[i / 2][i % 2], 16, wmma::mem_row_major);
    __syncwarp();
    for (int j = threadIdx.x % 32 * 4; j < 256; j += 128) {
      c.store_vector(top + y + i / 2 * 16 + j / 16, left + x + i % 2 * 16 + j % 16,
                     reinterpret_cast<Vector<float>&>(finished[warp][j / 16][j % 16]));
    }
    __syncwarp();
  }
#endif
}

void solve(const Product<half>& p) {
  matmul_wmma<<<p.tiles(kTile, kTile), kThreads>>>(p.a, p.b, p.c);
}

const AddRung rung("wmma", solve, Needs::kTensorCores);

}  // namespace wmma_tiles
}  // namespace lessons
