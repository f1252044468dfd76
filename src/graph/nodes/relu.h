#pragma once

#include <memory>

#include "graph/graph.h"
#include "ops/relu.h"

namespace onecu {

class ReluOp : public Op {
 public:
  const char* kind() const override { return "relu"; }

  Operand forward(const Call& call) const override { return relu(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor y = relu(call[0]);
    return {y, [y](const Operand& dy) -> Gradients { return {relu_backward(y, dy.plain())}; }};
  }
};

inline Value relu(Value x) { return Graph::apply(std::make_shared<ReluOp>(), {x}); }

}  // namespace onecu
