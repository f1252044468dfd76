// The work at the few rows of an fp16 matrix that are the argmax of a channel.
#pragma once

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {

struct ArgmaxRows {
  HalfRows x;
  const float* weight;  // [width, x.width]
  const float* centre;  // [x.width]
  int clouds, width;
  int32_t* rows;    // [clouds, width]
  int32_t* owners;  // [rows of x]: at an argmax row, any one of its channels.
};

// Fills `rows` and `owners` from point_argmax's keys, and, in fp32,
// values[cloud, c] = activation(weight[c] . (x[row] - centre) + bias[c]).
void evaluate_argmax_rows(const ArgmaxRows& argmax, const uint64_t* keys, const float* bias,
                          Activation activation, float* values);

// products[c] = factor * the sum over clouds of dy[cloud, c] * (x[row] - centre).
void sum_argmax_products(const ArgmaxRows& argmax, const float* dy, float factor, float* products);

// dx[row] += dy[cloud, c] * weight[c], wherever x is positive. Each term must be within 2^12 in
// dx's scale.
void add_to_argmax_rows(const ArgmaxRows& argmax, const float* dy, const HalfRows& dx);

}  // namespace cuda
}  // namespace onecu
