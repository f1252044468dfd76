#pragma once

#include <cmath>
#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/cloud_argmax.h"
#include "ops/cloud_max.h"

namespace onecu {

class CloudMaxOp : public Op {
 public:
  const char* kind() const override { return "cloud_max"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return pooled_type(kind(), inputs[0]);
  }

  float pool_start() const override { return -INFINITY; }
  void pool(const Call& call, const Tensor& pooled) const override {
    raise_to_cloud_max(pooled, call.points(0));
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Clouds x = call.points(0);
    const auto maxima = CloudMaxima::start(x.count(), x.channels(), x.device());
    raise_to_cloud_argmax(maxima, x);
    return {maxima.values, [argmax = maxima.rows, rows = x.rows()](const Operand& dy) -> Gradients {
              return {cloud_max_backward(argmax, dy.plain(), rows)};
            }};
  }
};

// Each channel's maximum over the points of each cloud.
inline Value cloud_max(Value x) { return Graph::apply(std::make_shared<CloudMaxOp>(), {x}); }

}  // namespace onecu
