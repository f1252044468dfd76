#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace onecu {

class ReshapeOp : public Op {
 public:
  explicit ReshapeOp(const Shape& row) : row_(row) {}

  const char* kind() const override { return row_.rank() == 1 ? "flatten" : "reshape"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require(inputs[0].width() == row_.elements(), kind(), ": rows of ", inputs[0].row,
            " do not fit ", row_);
    return {inputs[0].rows, row_};
  }

  Operand forward(const Call& call) const override { return reshaped(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    return {reshaped(x), [shape = x.shape()](const Operand& dy) -> Gradients {
              return {dy.plain().reshape(shape)};
            }};
  }

 private:
  Tensor reshaped(const Tensor& x) const { return x.reshape(row_.inserted(0, x.size(0))); }

  Shape row_;
};

// Gives each row the shape `row`, and copies nothing. It adds no node if the rows have that shape.
inline Value reshape(Value x, const Shape& row) {
  return x.type().row == row ? x : Graph::apply(std::make_shared<ReshapeOp>(row), {x});
}

// torch.nn.Flatten.
inline Value flatten(Value x) { return reshape(x, {x.width()}); }

}  // namespace onecu
