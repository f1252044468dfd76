// All that surrounds a layer's product, forward and backward, four columns at a time. fetch() does
// not depend on the product, so a kernel can call it early.
#pragma once

#include "backends/cuda/mlp_step/square.cuh"
#include "backends/mlp_args.h"

namespace onecu {
namespace cuda {
namespace mlp {

// From a layer's input to the next one's, or from the last layer's to the loss's gradient.
struct Forward;
// From the gradient at a layer's sums to that at the sums of the layer before.
struct Backward;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ __forceinline__ int64_t sample_of(const MlpPassArgs& pass, int row) {
  return pass.picked != nullptr ? pass.picked[row] : row;
}

// Four columns of a row. Those from `columns` on repeat the last, which costs less than a test.
__device__ __forceinline__ Four four_of(const float* row, unsigned column, unsigned columns) {
  Four four;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) four.at[i] = row[min(column + i, columns - 1)];
  return four;
}

// Zeroes the columns from `columns` on, and those that `dropout` picks.
__device__ __forceinline__ Four trimmed(Four four, const DropoutMask& dropout, int row, int column,
                                        int columns) {
  unsigned kept = (1U << min(max(columns - column, 0), 4)) - 1;
  if (dropout.probability > 0) {
#pragma unroll 1
    for (int i = 0; i < 4; ++i) kept &= ~(unsigned{dropout.drops(row, column + i, columns)} << i);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) four.at[i] = (kept >> i & 1) != 0 ? four.at[i] : 0.0F;
  return four;
}

__device__ __forceinline__ Four input_of(const MlpPassArgs& pass, int row, int column) {
  const MlpLayerArgs& first = pass.layers[0];
  const Four four = four_of(pass.samples + sample_of(pass, row) * first.in, column, first.in);
  return trimmed(four, first.dropout, row, column, first.in);
}

__device__ __forceinline__ void keep_input(const MlpPassArgs& pass, int row, int column,
                                           Four four) {
  four_at(pass.layers[0].input + int64_t{row} * padded_width(pass.layers[0].in) + column) = four;
}

struct Forward {
  static constexpr Terms kTerms = Terms::kAlongRows;  // Of the weight.

  struct Fetched {
    Four bias, target;
  };

  __device__ static int terms(const MlpLayerArgs& layer) { return layer.in; }
  __device__ static int columns(const MlpLayerArgs& layer) { return layer.out; }
  __device__ static const float* source(const MlpLayerArgs& layer) { return layer.input; }

  __device__ __forceinline__ static Fetched fetch(const MlpPassArgs& pass, int index, int row,
                                                  int column) {
    const MlpLayerArgs& layer = pass.layers[index];
    Fetched fetched{four_at(layer.bias + min(column, (layer.out - 1) & ~3)), {}};
    if (index + 1 == pass.layer_count) {
      fetched.target = four_of(pass.targets + sample_of(pass, row) * layer.out, column, layer.out);
    }
    return fetched;
  }

  // Writes the result, and returns it.
  __device__ __forceinline__ static Four finish(const MlpPassArgs& pass, int index, int row,
                                                int column, Four sums, const Fetched& fetched) {
    const MlpLayerArgs& layer = pass.layers[index];
    const bool last = index + 1 == pass.layer_count;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = sums.at[i] + fetched.bias.at[i];
      sums.at[i] = last ? pass.error_scale * (sum - fetched.target.at[i]) : relu(sum);
    }
    const int64_t place = int64_t{row} * padded_width(layer.out) + column;
    if (last) return four_at(layer.gradient + place) = trimmed(sums, {}, row, column, layer.out);
    const MlpLayerArgs& next = pass.layers[index + 1];
    return four_at(next.input + place) = trimmed(sums, next.dropout, row, column, layer.out);
  }
};

struct Backward {
  static constexpr Terms kTerms = Terms::kDownColumns;

  using Fetched = Four;

  __device__ static int terms(const MlpLayerArgs& layer) { return layer.out; }
  __device__ static int columns(const MlpLayerArgs& layer) { return layer.in; }
  __device__ static const float* source(const MlpLayerArgs& layer) { return layer.gradient; }

  __device__ __forceinline__ static Fetched fetch(const MlpPassArgs& pass, int index, int row,
                                                  int column) {
    const MlpLayerArgs& layer = pass.layers[index];
    return four_at(layer.input + int64_t{row} * padded_width(layer.in) + column);
  }

  __device__ __forceinline__ static Four finish(const MlpPassArgs& pass, int index, int row,
                                                int column, Four sums, const Fetched& input) {
    const MlpLayerArgs& before = pass.layers[index - 1];
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = input.at[i] <= 0 ? 0.0F : sums.at[i];
    return four_at(before.gradient + int64_t{row} * padded_width(before.out) + column) = sums;
  }
};
#endif

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
