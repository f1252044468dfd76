// Products of small fp32 matrices on tensor cores, from sm_80 on, nearly as exact as in fp32. An
// element's sum is taken in an order that depends on k alone.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {

// a [m, k] times the transpose of b [n, k]. Both are contiguous, and aligned to 16 bytes.
struct RowProduct {
  static constexpr int kSliceDepth = 64;
  static constexpr int kMaxSlices = 16;
  static bool takes_depth(int64_t k) {
    return k % kSliceDepth == 0 && k <= kSliceDepth * kMaxSlices;
  }

  const float *a, *b;
  int m, n, k;
};

// y [m, n] = activation(product + bias [n]).
void split_tf32_linear(const RowProduct& product, const float* bias, Activation activation,
                       float* y);

// Stores each layout.in columns of the product as one packed matrix of halves. m is layout.out.
void split_tf32_pack(const RowProduct& product, const PackLayout& layout, void* packed);

}  // namespace cuda
}  // namespace onecu
