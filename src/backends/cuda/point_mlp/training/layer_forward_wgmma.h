#pragma once

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "core/clouds.h"
#include "core/scalar.h"

namespace onecu {
namespace cuda {

// Whether the Hopper kernels take a layer between rows of these strides, in both directions. A
// transform has a square matrix for each cloud.
inline bool wgmma_takes_layer(int in_stride, int out_stride, bool is_transform) {
  if (!gpu_info().code_has_wgmma) return false;
  if (is_transform) return in_stride == 64;
  return out_stride == 64 ? in_stride <= 64 : out_stride == 128 && in_stride == 64;
}

// y = activation(weight (x - centre) + bias), and the mean and the covariance of y as it is stored.
// Neither x nor y has a scale.
struct LayerForwardArgs {
  Segments segments;
  HalfRows x, y;
  const float* weight;  // [out, in], or for a transform [clouds, in, out].
  bool is_transform;
  // Both may be null. With a centre, x must be older than the last kernel on the stream.
  const float *centre, *bias;
  Activation activation;
  float *mean, *covariance;
};

void layer_forward_wgmma(const LayerForwardArgs& args);

}  // namespace cuda
}  // namespace onecu
