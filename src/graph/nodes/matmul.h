#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/matmul.h"

namespace onecu {

class MatmulOp : public Op {
 public:
  const char* kind() const override { return "matmul"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const Shape &a = inputs[0].row, &b = inputs[1].row;
    require(inputs[0].rows == inputs[1].rows, "matmul: its inputs do not have the same rows");
    require(a.rank() == 2 && b.rank() == 2 && a[1] == b[0], "matmul: cannot multiply ", a, " by ",
            b);
    return {inputs[0].rows, {a[0], b[1]}};
  }

  Operand forward(const Call& call) const override { return bmm(call[0], call[1]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor a = call[0], b = call[1];
    return {bmm(a, b), [a, b](const Operand& dy) -> Gradients {
              const OperandGradients gradients = matmul_backward(a, b, dy.plain());
              return {gradients.a, gradients.b};
            }};
  }
};

// torch.bmm: each row of both values is a matrix.
inline Value matmul(Value a, Value b) { return Graph::apply(std::make_shared<MatmulOp>(), {a, b}); }

}  // namespace onecu
