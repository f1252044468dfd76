#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/fill.h"
#include "ops/points/cloud_mean.h"

namespace onecu {

class CloudSumOp : public Op {
 public:
  const char* kind() const override { return "cloud_sum"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return pooled_type(kind(), inputs[0]);
  }

  void pool(const Call& call, const Tensor& pooled) const override {
    add_to_cloud_sum(pooled, call.points(0));
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor sums = zeros({call.samples, call[0].size(1)}, call.clouds.device());
    pool(call, sums);
    return {sums, [clouds = call.clouds](const Operand& dy) -> Gradients {
              return {repeat_for_points(clouds, dy.plain())};
            }};
  }
};

// Each channel's sum over the points of each cloud. As with cloud_mean, its last bit may depend on
// the batch.
inline Value cloud_sum(Value x) { return Graph::apply(std::make_shared<CloudSumOp>(), {x}); }

}  // namespace onecu
