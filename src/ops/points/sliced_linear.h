// A linear layer of any width, for a matrix of few rows, beside the wgmma kernels. It takes the
// heads' bf16x3 kernel for as many inputs as it can, so it keeps 16 bits of each operand. A row's
// result does not depend on its batch.
#pragma once

#include <vector>

#include "ops/points/head_queue.h"

namespace onecu {

inline PointKernel head_tier_on(Device device) {
  return device == Device::kCpu ? PointKernel::kCpu : PointKernel::kWgmma;
}

class SlicedLinear {
 public:
  explicit SlicedLinear(const Affine& layer);

  Tensor forward(const Tensor& x) const;

 private:
  std::vector<HeadLayer> slices_;  // Of the inputs, in order. The first has the bias.
};

}  // namespace onecu
