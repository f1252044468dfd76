#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "layers/parameters.h"
#include "ops/binary.h"
#include "ops/sum.h"

namespace onecu {

class ConstantOp : public Op {
 public:
  explicit ConstantOp(Tensor row) : weight(std::move(row)) {}

  const char* kind() const override { return "constant"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    return {inputs[0].rows, weight.shape()};
  }

  void list_parameters(ParameterList& list, const std::string& name) override {
    list.add(name + ".weight", weight, gradient_);
  }

  Operand forward(const Call& call) const override {
    return broadcast_to(weight, weight.shape().inserted(0, call[0].size(0)));
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [this](const Operand& dy) -> Gradients {
              sum_into(gradient_, dy.plain(), 0);
              return {};
            }};
  }

  Tensor weight;

 private:
  Tensor gradient_;
};

// A torch.nn.Parameter of shape `row`, named NAME.weight, once for each row of `like`.
inline Value constant(const Scope& scope, Value like, const Shape& row) {
  const auto weights = scope.weights_or({{"weight", row, 0}});
  const Tensor weight = load_parameter(*weights, scope["weight"].path(), row, like.device());
  return Graph::apply(std::make_shared<ConstantOp>(weight), {like}, scope.path());
}

}  // namespace onecu
