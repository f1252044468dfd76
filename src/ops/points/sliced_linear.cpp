#include "ops/points/sliced_linear.h"

#include <algorithm>

#include "backends/cuda/head/gemm_bf16x3.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/points/cat.h"

namespace onecu {

SlicedLinear::SlicedLinear(const Affine& layer) {
  constexpr int64_t kStep = cuda::Bf16x3Layer::kSliceDepth,
                    kMost = kStep * cuda::Bf16x3Layer::kMaxSlices;
  const Device device = layer.weight.device();
  for (int64_t first = 0, count = 0; first < layer.in(); first += count) {
    const int64_t left = layer.in() - first;
    count = left < kStep ? left : std::min(left / kStep * kStep, kMost);
    slices_.emplace_back(Affine{take_columns(layer.weight, first, count),
                                first == 0 ? layer.bias.clone() : zeros({layer.out()}, device)},
                         head_tier_on(device));
  }
}

Tensor SlicedLinear::forward(const Tensor& x) const {
  Tensor sum;
  int64_t first = 0;
  for (const HeadLayer& slice : slices_) {
    HeadQueue queue(head_tier_on(x.device()), x.size(0));
    const Tensor y =
        queue.linear(slices_.size() == 1 ? x : take_columns(x, first, slice.affine.in()), slice,
                     Activation::kNone);
    queue.run();
    sum = first == 0 ? y : add(sum, y);
    first += slice.affine.in();
  }
  return sum;
}

}  // namespace onecu
