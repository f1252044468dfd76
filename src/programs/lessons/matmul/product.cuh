// The matmul ladder's problem: C[M, N] = A[M, K] B[K, N], with sums and C in fp32.
#pragma once

#include <cuda_fp16.h>

#include "../climb.cuh"

namespace lessons {

// Against a sum in float64. Rounding grows with the terms, however they cancel.
template <class T>
struct IsProduct {
  Matrix<T> a, b;

  __device__ bool operator()(float value, int row, int column) const {
    double sum = 0;
    float magnitude = 0;
    for (int k = 0; k < a.columns; ++k) {
      const float left = a(row, k), right = b(k, column);
      sum += static_cast<double>(left) * right;
      magnitude += fabsf(left * right);
    }
    return fabs(value - sum) <= 1e-5 * magnitude;
  }
};

// T is float or half.
template <class T>
struct Product {
  static const Ladder& ladder() {
    constexpr bool kHalf = sizeof(T) == 2;
    static const Ladder matmul{"matmul",
                               kHalf ? "matmul of fp16 operands" : "matmul in fp32",
                               "TFLOP/s",
                               kHalf ? peak_fp16_flops : peak_fp32_flops,
                               1000000,
                               {4096, 4096, 4096},
                               {{1, 1, 1}, {129, 257, 65}, {300, 6, 515}, {3, 1030, 64}}};
    return matmul;
  }

  explicit Product(const Sizes& mnk) : a(mnk[0], mnk[2]), b(mnk[2], mnk[1]), c(mnk[0], mnk[1]) {
    a.visit(FillWithNoise{0});
    b.visit(FillWithNoise{1});
  }

  int64_t count_wrong() const { return lessons::count_wrong(c, IsProduct<T>{a, b}); }
  double work() const { return 2.0 * c.rows * c.columns * a.columns; }

  // A block for each tile of C, with x across.
  dim3 tiles(int rows, int columns) const {
    return dim3(pieces(c.columns, columns), pieces(c.rows, rows));
  }

  OwnedMatrix<T> a, b;
  OwnedMatrix<float> c;
};

}  // namespace lessons
