// The last point layer of a fused training step, with the max over each cloud. Its output for
// every point is never stored, and its gradient is zero but for one point a cloud and channel.
#pragma once

#include "core/scalar.h"
#include "ops/training/moment_norm.h"

namespace onecu {

struct PointArgmax {
  Tensor values;  // [clouds, out]

  // For the backward pass.
  PointMatrix x;
  Tensor weight;
  Tensor centre;
  Activation activation;
  IndexTensor rows;    // [clouds, out]
  IndexTensor owners;  // In fp16 only; see ArgmaxRows.
};

// The maximum over each cloud of activation(weight (x - centre) + bias), for an x that a ReLU made.
PointArgmax point_argmax(const PointMatrix& x, const Tensor& weight, const Tensor& centre,
                         const Tensor& bias, Activation activation);

// `dy` is the gradient at the values. Before the activation, it stands for a gradient at all points
// that is zero except at the argmax rows.
struct ArgmaxGradient {
  Moments moments;  // Of that gradient with x.
  // That gradient times the weight. In fp16 it is sparse, and has a scale at which the gradient at
  // x, and those before it, fit.
  PointMatrix passed;
  InputCorrection correction;
};

// With `layer`, it also writes that layer's gradients from the moments, and gives its correction.
ArgmaxGradient argmax_gradient(const PointArgmax& argmax, const Tensor& dy,
                               const MomentNormBackward* layer = nullptr);

}  // namespace onecu
