// LayerNorm over the last dimension of [rows, channels].
#pragma once

#include "core/tensor.h"

namespace onecu {

struct NormalizedRows {
  Tensor y;

  // For the backward pass.
  Tensor x;
  Tensor statistics;  // [rows, 2]: the mean, and one over the deviation.
};

// `weight` and `bias` are [channels].
NormalizedRows layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, float epsilon);

// Writes the parameters' gradients, and returns the gradient at the input.
Tensor layer_norm_backward(const NormalizedRows& forward, const Tensor& dy, const Tensor& weight,
                           const Tensor& weight_gradient, const Tensor& bias_gradient);

}  // namespace onecu
