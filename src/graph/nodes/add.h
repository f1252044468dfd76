#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/binary.h"

namespace onecu {

class AddOp : public Op {
 public:
  const char* kind() const override { return "add"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const ValueType &a = inputs[0], &b = inputs[1];
    require(a.rows == b.rows, "add: one input is per point and the other is not");
    require(a.row == b.row, "add: rows of ", a.row, " do not match rows of ", b.row);
    return a;
  }

  Operand forward(const Call& call) const override { return add(call[0], call[1]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [](const Operand& dy) -> Gradients { return {dy.plain(), dy.plain()}; }};
  }
};

inline Value operator+(Value a, Value b) { return Graph::apply(std::make_shared<AddOp>(), {a, b}); }

}  // namespace onecu
