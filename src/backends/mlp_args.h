// A batch on its way through an MLP, as the fused kernels see it.
#pragma once

#include <cstdint>

#include "backends/dropout_mask.h"
#include "core/scalar.h"

namespace onecu {

constexpr int kMostFusedLayers = 16;

// The row length of the kernels' own matrices. Zeros fill it, so their readers test no column.
ONECU_HOST_DEVICE constexpr int padded_width(int width) { return (width + 31) / 32 * 32; }

struct MlpLayerArgs {
  int in, out;
  // Each of these four starts on a multiple of 16 bytes, and may be read up to the next.
  const float* weight;  // [out, in]
  const float* bias;
  float* weight_gradient;
  float* bias_gradient;
  DropoutMask dropout;  // Of the input.
  float* input;         // [rows, padded_width(in)], after the dropout.
  float* gradient;      // [rows, padded_width(out)]: the loss's, before the ReLU.
};

struct MlpPassArgs {
  int rows;
  const float* samples;   // [any, in]
  const float* targets;   // [any, out]
  const int32_t* picked;  // Each row's sample; null for the samples in order.
  float error_scale;      // Turns prediction - target into the gradient.
  bool split;             // Whether an operand keeps what tf32 rounds away.
  int layer_count;
  MlpLayerArgs layers[kMostFusedLayers];
};

}  // namespace onecu
