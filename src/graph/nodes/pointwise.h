#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/pointwise.h"

namespace onecu {

// In the order of PointwiseFunction.
inline const std::vector<std::string>& pointwise_names() {
  static const std::vector<std::string> names{
      "affine", "clamp",     "leaky_relu", "elu",     "gelu",         "gelu_tanh", "silu",
      "mish",   "hardswish", "softplus",   "tanh",    "sigmoid",      "exp",       "log",
      "sqrt",   "abs",       "pow",        "greater", "greater_equal"};
  return names;
}

class PointwiseOp : public Op {
 public:
  explicit PointwiseOp(const Pointwise& each_element) : function(each_element) {}

  const char* kind() const override {
    return pointwise_names()[static_cast<int>(function.function)].c_str();
  }

  Operand forward(const Call& call) const override { return pointwise(call[0], function); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    return {pointwise(x, function), [this, x](const Operand& dy) -> Gradients {
              return {pointwise_backward(x, function, dy.plain())};
            }};
  }

  const Pointwise function;
};

// Such as pointwise(x, PointwiseFunction::kLeakyRelu, 0.2F).
inline Value pointwise(Value x, PointwiseFunction function, float a = 0, float b = 0) {
  return Graph::apply(std::make_shared<PointwiseOp>(Pointwise{function, a, b}), {x});
}

}  // namespace onecu
