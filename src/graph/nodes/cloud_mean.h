#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/fill.h"
#include "ops/points/cloud_mean.h"

namespace onecu {

class CloudMeanOp : public Op {
 public:
  const char* kind() const override { return "cloud_mean"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return pooled_type(kind(), inputs[0]);
  }

  void pool(const Call& call, const Tensor& pooled) const override {
    add_to_cloud_mean(pooled, call.points(0));
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Clouds x = call.points(0);
    const Tensor means = zeros({x.count(), x.channels()}, x.device());
    add_to_cloud_mean(means, x);
    return {means, [clouds = call.clouds](const Operand& dy) -> Gradients {
              return {cloud_mean_backward(clouds, dy.plain())};
            }};
  }
};

// Each channel's mean over the points of each cloud. Its last bit may depend on the batch, which
// decides where the pieces of a pass begin.
inline Value cloud_mean(Value x) { return Graph::apply(std::make_shared<CloudMeanOp>(), {x}); }

}  // namespace onecu
