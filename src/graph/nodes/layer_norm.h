#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "layers/parameters.h"
#include "ops/layer_norm.h"

namespace onecu {

class LayerNormOp : public Op {
 public:
  LayerNormOp(Tensor scales, Tensor shifts, float eps)
      : weight(std::move(scales)), bias(std::move(shifts)), epsilon(eps) {}

  const char* kind() const override { return "layer_norm"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    return inputs[0];
  }

  void list_parameters(ParameterList& list, const std::string& name) override {
    list.add(name + ".weight", weight, weight_gradient_);
    list.add(name + ".bias", bias, bias_gradient_);
  }

  Operand forward(const Call& call) const override {
    return layer_norm(call[0], weight, bias, epsilon).y;
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const NormalizedRows rows = layer_norm(call[0], weight, bias, epsilon);
    return {
        rows.y, [this, rows](const Operand& dy) -> Gradients {
          return {layer_norm_backward(rows, dy.plain(), weight, weight_gradient_, bias_gradient_)};
        }};
  }

  Tensor weight, bias;
  const float epsilon;

 private:
  Tensor weight_gradient_, bias_gradient_;
};

// torch.nn.LayerNorm over each row's channels.
inline Value layer_norm(const Scope& scope, Value x, float epsilon = 1e-5F) {
  const Shape shape{x.width()};
  const auto weights = scope.weights_or({{"weight", shape, 1}, {"bias", shape, 0}});
  const auto load = [&](const char* tensor) {
    return load_parameter(*weights, scope[tensor].path(), shape, x.device());
  };
  return Graph::apply(std::make_shared<LayerNormOp>(load("weight"), load("bias"), epsilon), {x},
                      scope.path());
}

}  // namespace onecu
