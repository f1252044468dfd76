#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/points/cat.h"

namespace onecu {

class CatOp : public Op {
 public:
  const char* kind() const override { return "cat"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    for (const ValueType& input : inputs) require_vector_rows(kind(), input);
    require(inputs[0].rows == inputs[1].rows, "cat: one input is per point and the other is not");
    return {inputs[0].rows, {inputs[0].width() + inputs[1].width()}};
  }

  Operand forward(const Call& call) const override { return cat_columns(call[0], call[1]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor left = call[0], right = call[1];
    return {cat_columns(left, right),
            [a = left.size(1), b = right.size(1)](const Operand& gradient) -> Gradients {
              const Tensor dy = gradient.plain();
              return {take_columns(dy, 0, a), take_columns(dy, a, b)};
            }};
  }
};

// torch.cat along the channels.
inline Value cat(Value a, Value b) { return Graph::apply(std::make_shared<CatOp>(), {a, b}); }

}  // namespace onecu
