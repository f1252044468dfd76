#pragma once

#include <memory>

#include "graph/graph.h"
#include "ops/softmax.h"

namespace onecu {

class SoftmaxOp : public Op {
 public:
  const char* kind() const override { return "softmax"; }

  Operand forward(const Call& call) const override { return probabilities(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor y = probabilities(call[0]);
    return {y, [y](const Operand& dy) -> Gradients {
              return {softmax_backward(y, dy.plain(), SoftmaxOutput::kProbability)};
            }};
  }

 private:
  static Tensor probabilities(const Tensor& x) { return softmax(x, SoftmaxOutput::kProbability); }
};

// Over the last dimension of each row.
inline Value softmax(Value x) { return Graph::apply(std::make_shared<SoftmaxOp>(), {x}); }

}  // namespace onecu
