// The work at the few rows of an fp16 matrix that are the argmax of a channel.
#pragma once

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "core/scalar.h"

namespace onecu {

struct ChannelMomentGradient;

namespace cuda {

struct ArgmaxRows {
  HalfRows x;
  const float* weight;  // [width, x.width]
  const float* centre;  // [x.width]
  int clouds, width;
  int32_t* rows;    // [clouds, width]
  int32_t* owners;  // [rows of x]: at an argmax row, any one of its channels; elsewhere -1.
};

// Fills `rows` and `owners` from point_argmax's keys, and, in fp32,
// values[cloud, c] = activation(weight[c] . (x[row] - centre) + bias[c]).
void evaluate_argmax_rows(const ArgmaxRows& argmax, const uint64_t* keys, const float* bias,
                          Activation activation, float* values);

// What one channel of one cloud passes back.
struct alignas(8) ArgmaxTerm {
  int owner;  // The channel that owns its row.
  float gradient;
};

// The gradient at evaluate_argmax_rows's values. Below, g is dy where `gates` is positive.
struct PooledGradient {
  const float* dy;     // [clouds, width]
  const float* gates;  // The same shape; null without a ReLU.
  float* energies;     // [width]: the squared length of all that a channel passes back.
  ArgmaxTerm* terms;   // [clouds, width]

  ONECU_HOST_DEVICE float at(int item) const {
    const float value = dy[item];
    return gates != nullptr && gates[item] <= 0 ? 0.0F : value;
  }
};

// means[c] = factor * the sum over clouds of g[cloud, c], and products[c] the same of
// g[cloud, c] * (x[row] - centre). It fills the energies and the terms, and runs `then` unless its
// weight is null.
void sum_argmax_products(const ArgmaxRows& argmax, const PooledGradient& gradient, float factor,
                         float* means, float* products, const ChannelMomentGradient& then);

// Writes the sparse matrix dx[row] = the sum of g[cloud, c] * weight[c] over the row's channels.
// From the energies it chooses dx's scale, and writes that to `scale`. With
// `overlaps`, another kernel has come since sum_argmax_products, and this one runs beside it.
void spread_to_argmax_rows(const ArgmaxRows& argmax, const PooledGradient& gradient,
                           const HalfRows& dx, float* scale, bool overlaps);

}  // namespace cuda
}  // namespace onecu
