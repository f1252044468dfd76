#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/softmax.h"

namespace onecu {

class LogSoftmaxOp : public Op {
 public:
  const char* kind() const override { return "log_softmax"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    return inputs[0];
  }

  Operand forward(const Call& call) const override { return softmax(call[0], SoftmaxOutput::kLog); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor y = softmax(call[0], SoftmaxOutput::kLog);
    return {y, [y](const Operand& dy) -> Gradients {
              return {softmax_backward(y, dy.plain(), SoftmaxOutput::kLog)};
            }};
  }
};

// Over each row's channels.
inline Value log_softmax(Value x) { return Graph::apply(std::make_shared<LogSoftmaxOp>(), {x}); }

}  // namespace onecu
