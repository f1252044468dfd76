// PointMlp with fp32's accuracy on tensor cores, from operands that are split into two halves each.
// docs/fp32.md describes it. Its plain twin is PointMlp's.
#pragma once

#include <vector>

#include "ops/point_mlp.h"

namespace onecu {

class SplitPointMlp {
 public:
  // Whether it takes these widths on that card: those of the mma kernel, from sm_80 on.
  static bool runs(const PointMlpWidths& widths, const GpuInfo& gpu);

  // The layers are on the GPU.
  SplitPointMlp(std::vector<Affine> layers, Activation last_activation);

  // As PointMlp::max_over.
  Tensor max_over(const PointBatch& batch, const std::vector<LayerTransform>& folds = {}) const;

 private:
  // Scales and packs a weight of that layer, [out, in] or [clouds, out, in].
  PackedTensor pack(const Tensor& weight, int layer, const PackLayout& layout) const;

  PointMlp plain_;  // With the fma kernel, for the clouds that leave fp16's range.
  // For the points and for each layer's outputs: what the kernels' 1 stands for in each channel.
  // Each is a power of two, so scaling rounds nothing, or 0 for a channel that is always zero.
  std::vector<TensorOf<double>> scales_;
  std::vector<PointMlp::Packed> packed_;
  Tensor inverse_norms_;
};

}  // namespace onecu
