// The last point layer of a fused training step, with the max over each cloud. Its output for
// every point is never stored, and its gradient is zero but for one point a cloud and channel.
#pragma once

#include "backends/tile_args.h"
#include "core/scalar.h"
#include "ops/kernel_tier.h"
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

// A batch's rows in tiles of nearby points, with which point_argmax prunes; see docs/pruning.md.
// Any x gets the right result, but only one that varies smoothly with the points gets it sooner.
struct SortedRows {
  // Whether a layer of these widths can be pruned in fp16, and would gain on large clouds.
  static bool suit(const GpuInfo& gpu, int64_t point_channels, int64_t in, int64_t out,
                   Pruning pruning);
  // Whether the clouds are that large.
  static bool pay_for(const Clouds& clouds, Pruning pruning);

  explicit SortedRows(const Clouds& clouds);

  Tiles tiles{};
  Buffer memory;
};

// The maximum over each cloud of activation(weight (x - centre) + bias), for an x that a ReLU made.
PointArgmax point_argmax(const PointMatrix& x, const Tensor& weight, const Tensor& centre,
                         const Tensor& bias, Activation activation,
                         const SortedRows* sorted = nullptr);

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
