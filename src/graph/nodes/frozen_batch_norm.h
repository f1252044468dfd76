#pragma once

#include <utility>

#include "graph/graph.h"
#include "ops/batch_norm.h"
#include "ops/fill.h"

namespace onecu {

// A BatchNorm that stays in eval mode while the layers around it are trained. It uses its running
// statistics, and lists no parameters.
class FrozenBatchNormOp : public Op {
 public:
  explicit FrozenBatchNormOp(BatchNormParameters norm) : norm_(std::move(norm)), scale_(norm_) {
    scale_.bias = scale_.running_mean = zeros(norm_.bias.shape(), norm_.bias.device());
  }

  const char* kind() const override { return "frozen batch_norm"; }
  const BatchNormParameters& parameters() const { return norm_; }

  Operand forward(const Call& call) const override { return batch_norm(call[0], norm_); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call),
            [this](const Operand& dy) -> Gradients { return {batch_norm(dy.plain(), scale_)}; }};
  }

 private:
  BatchNormParameters norm_;
  BatchNormParameters scale_;  // The same map without its shift, which is its own transpose.
};

}  // namespace onecu
