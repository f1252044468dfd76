// Nothing waits for a load. While one slice of A and B is multiplied, the next travels from global
// memory towards a second buffer; while one k is multiplied, the next travels into a second set of
// registers. One barrier a slice is enough, and with few warps to feed, each thread has 8 x 16
// sums.
#include "product.cuh"

namespace lessons {
namespace double_buffer {

constexpr int kRows = 128, kColumns = 256, kDepth = 8, kThreads = 256;

__global__ void __launch_bounds__(kThreads, 1)
    matmul_double_buffer(Matrix<float> a, Matrix<float> b, Matrix<float> c) {
  __shared__ Vector<float> a_tile[2][kDepth][kRows / 4 + 1], b_tile[2][kDepth][kColumns / 4];
  const int top = blockIdx.y * kRows, left = blockIdx.x * kColumns;
  // A warp is 8 x 4 threads, which read few different addresses.
  const int y = threadIdx.x / 4 % 16, x = threadIdx.x / 64 * 4 + threadIdx.x % 4;
  // Of each slice, a thread copies one vector of A, and two of B that lie four rows apart.
  const int a_row = threadIdx.x / 2, a_k = threadIdx.x % 2 * 4;
  const int b_k = threadIdx.x / 64, b_column = threadIdx.x % 64 * 4;

  // The last slice, which may be partial, goes first, so that the loop tests no bounds. There a
  // row or column past the edge reads one inside, and its sums are never stored.
  const int last = (a.columns - 1) / kDepth * kDepth;
  Vector<float> a_next = a.vector_or_zeros(top + a_row, last + a_k);
  Vector<float> b_next[] = {b.vector_or_zeros(last + b_k, left + b_column),
                            b.vector_or_zeros(last + b_k + 4, left + b_column)};
  const float* a_source = &a(min(top + a_row, a.rows - 1), a_k);
  const float* b_source = &b(b_k, min(left + b_column, b.pitch - 4));
  const auto fetch = [&](int first) {
    if (first >= last) return;
    a_next = *reinterpret_cast<const Vector<float>*>(a_source + first);
    for (int i = 0; i < 2; ++i) {
      b_next[i] = *reinterpret_cast<const Vector<float>*>(b_source + 4 * i * b.pitch);
    }
    b_source += kDepth * b.pitch;
  };
  const auto stage = [&](int buffer) {
    for (int j = 0; j < 4; ++j) {
      a_tile[buffer][a_k + j][a_row / 4].values[a_row % 4] = a_next.values[j];
    }
    for (int i = 0; i < 2; ++i) b_tile[buffer][b_k + 4 * i][b_column / 4] = b_next[i];
    __syncthreads();
  };
  Vector<float> from_a[2][2], from_b[2][4];
  const auto read = [&](int buffer, int k) {
    for (int i = 0; i < 2; ++i) from_a[k % 2][i] = a_tile[buffer][k][y + 16 * i];
    for (int j = 0; j < 4; ++j) from_b[k % 2][j] = b_tile[buffer][k][x + 16 * j];
  };

  stage(0);
  fetch(0);
  read(0, 0);
  float sums[8][16] = {};
  for (int first = 0, buffer = 0; first <= last; first += kDepth, buffer ^= 1) {
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      if (k + 1 < kDepth) {
        read(buffer, k + 1);
      } else {
        stage(buffer ^ 1);
        read(buffer ^ 1, 0);
        fetch(first + kDepth);  // At the top of the loop, the compiler would move it down.
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        // Back and forth, so that each multiply-add shares a register with the one before.
#pragma unroll
        for (int step = 0; step < 16; ++step) {
          const int j = i % 2 ? 15 - step : step;
          sums[i][j] += from_a[k % 2][i / 4].values[i % 4] * from_b[k % 2][j / 4].values[j % 4];
        }
      }
    }
  }
  // One at a time: a vector store would tie each sum to the register bank of its value of B.
#pragma unroll
  for (int i = 0; i < 8; ++i) {
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      const int row = top + i / 4 * 64 + 4 * y + i % 4, column = left + j / 4 * 64 + 4 * x + j % 4;
      if (c.has(row, column)) c(row, column) = sums[i][j];
    }
  }
}

void solve(const Product<float>& p) {
  matmul_double_buffer<<<p.tiles(kRows, kColumns), kThreads>>>(p.a, p.b, p.c);
}

const AddRung rung("double_buffer", solve);

}  // namespace double_buffer
}  // namespace lessons
