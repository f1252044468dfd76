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
  struct SharedWeight {
    PackLayout layout;
    PackedTensor weight;  // The high parts, then the low ones. The first layer has none.
  };

  // Does what the fma kernel would with `plain`. Returns the products that the host knows of.
  int64_t raise_maxima(const PointMlpArgs& plain, const Tiles* tiles) const;

  PointMlp plain_;  // With the fma kernel, for the clouds that leave fp16's range.
  IndexTensor exponents_;
  std::vector<SharedWeight> shared_;
  Tensor inverse_norms_;
};

}  // namespace onecu
