// The epilogues of a layer's forward and backward products, four columns at a time. fetch() does
// not depend on the product, so a kernel can call it before the mainloop.
#pragma once

#include "backends/cuda/mlp_step/square.cuh"
#include "backends/mlp_args.h"

namespace onecu {
namespace cuda {
namespace mlp {

// From a layer's input to the next one's, or from the last layer's to the loss's gradient.
struct ForwardEpilogue;
// From the gradient at a layer's pre-activations to that of the layer before.
struct BackwardEpilogue;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ __forceinline__ int64_t sample_of(const MlpPassArgs& pass, int row) {
  return pass.picked != nullptr ? pass.picked[row] : row;
}

// Four columns of a row. Those from `columns` on repeat the last, which costs less than a test.
__device__ __forceinline__ Float4 four_of(const float* row, unsigned column, unsigned columns) {
  Float4 four;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) four.at[i] = row[min(column + i, columns - 1)];
  return four;
}

// Zeroes the columns from `columns` on, and those that `dropout` picks.
__device__ __forceinline__ Float4 masked(Float4 four, const DropoutMask& dropout, int row,
                                         int column, int columns) {
  unsigned kept = (1U << min(max(columns - column, 0), 4)) - 1;
  if (dropout.probability > 0) {
#pragma unroll 1
    for (int i = 0; i < 4; ++i) kept &= ~(unsigned{dropout.drops(row, column + i, columns)} << i);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) four.at[i] = (kept >> i & 1) != 0 ? four.at[i] : 0.0F;
  return four;
}

__device__ __forceinline__ Float4 input_of(const MlpPassArgs& pass, int row, int column) {
  const MlpLayerArgs& first = pass.layers[0];
  const Float4 four = four_of(pass.samples + sample_of(pass, row) * first.in, column, first.in);
  return masked(four, first.dropout, row, column, first.in);
}

__device__ __forceinline__ void keep_input(const MlpPassArgs& pass, int row, int column,
                                           Float4 four) {
  four_at(pass.layers[0].input + int64_t{row} * padded_width(pass.layers[0].in) + column) = four;
}

struct ForwardEpilogue {
  static constexpr KAxis kWeightAxis = KAxis::kAlongRows;

  struct Fetched {
    Float4 bias, target;
  };

  __device__ static int k_extent(const MlpLayerArgs& layer) { return layer.in; }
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
  __device__ __forceinline__ static Float4 finish(const MlpPassArgs& pass, int index, int row,
                                                  int column, Float4 accumulators,
                                                  const Fetched& fetched) {
    const MlpLayerArgs& layer = pass.layers[index];
    const bool last = index + 1 == pass.layer_count;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = accumulators.at[i] + fetched.bias.at[i];
      accumulators.at[i] = last ? pass.error_scale * (sum - fetched.target.at[i]) : relu(sum);
    }
    const int64_t place = int64_t{row} * padded_width(layer.out) + column;
    if (last)
      return four_at(layer.gradient + place) = masked(accumulators, {}, row, column, layer.out);
    const MlpLayerArgs& next = pass.layers[index + 1];
    return four_at(next.input + place) = masked(accumulators, next.dropout, row, column, layer.out);
  }
};

struct BackwardEpilogue {
  static constexpr KAxis kWeightAxis = KAxis::kDownColumns;

  using Fetched = Float4;

  __device__ static int k_extent(const MlpLayerArgs& layer) { return layer.out; }
  __device__ static int columns(const MlpLayerArgs& layer) { return layer.in; }
  __device__ static const float* source(const MlpLayerArgs& layer) { return layer.gradient; }

  __device__ __forceinline__ static Fetched fetch(const MlpPassArgs& pass, int index, int row,
                                                  int column) {
    const MlpLayerArgs& layer = pass.layers[index];
    return four_at(layer.input + int64_t{row} * padded_width(layer.in) + column);
  }

  __device__ __forceinline__ static Float4 finish(const MlpPassArgs& pass, int index, int row,
                                                  int column, Float4 accumulators,
                                                  const Fetched& input) {
    const MlpLayerArgs& before = pass.layers[index - 1];
#pragma unroll
    for (int i = 0; i < 4; ++i) accumulators.at[i] = input.at[i] <= 0 ? 0.0F : accumulators.at[i];
    return four_at(before.gradient + int64_t{row} * padded_width(before.out) + column) =
               accumulators;
  }
};
#endif

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
