// Products of small fp32 matrices on tensor cores, from sm_80 on. Three bf16 products (bf16x3) keep
// 16 bits of each operand. The order in which an element is summed depends on k alone. Matrices
// must be contiguous, and aligned to 16 bytes.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {

// A layer with its weight as pack_bf16x3_weight leaves it.
struct Bf16x3Layer {
  static constexpr int kSliceDepth = 64;
  static constexpr int kMaxSlices = 16;
  static bool takes_inputs(int64_t in) {
    return in % kSliceDepth == 0 && in <= kSliceDepth * kMaxSlices;
  }
  static int64_t weight_bytes(int64_t out, int64_t in) { return round_up(out, 8) * in * 4; }

  const void* weight;
  const float* bias;
  int out, in;
  Activation activation;
};

void pack_bf16x3_weight(const float* weight, int out, int in, void* split);

// y [rows, out] = activation(x [rows, in] times the weight's transpose + bias).
void gemm_bf16x3(const float* x, int rows, const Bf16x3Layer& layer, float* y);

// Stores `weight` [layout.out, 64] times the transpose of each 64 x 64 transform as one packed
// matrix of halves, in PackOrder::kSwizzled or kLanes.
void fold_bf16x3(const float* weight, const float* transforms, int clouds, const PackLayout& layout,
                 void* packed);

}  // namespace cuda
}  // namespace onecu
