#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "ops/binary.h"

namespace onecu {

class AddConstantOp : public Op {
 public:
  explicit AddConstantOp(Tensor constant) : addend(std::move(constant)) {}

  const char* kind() const override { return "add_constant"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const Shape one = inputs[0].shape(1);
    bool fits = addend.rank() == one.rank();
    for (int dim = 0; fits && dim < one.rank(); ++dim)
      fits = addend.size(dim) == 1 || addend.size(dim) == one[dim];
    require(fits, kind(), ": cannot add ", addend.shape(), " to ", one);
    return inputs[0];
  }

  Operand forward(const Call& call) const override { return add(call[0], addend); }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [](const Operand& dy) -> Gradients { return {dy.plain()}; }};
  }

  Tensor addend;
};

// Adds a tensor that is not learned, such as a negated mean image, to each row. It has the shape of
// a batch of one row, and is broadcast along any dimension of size 1.
inline Value add_constant(Value x, const Tensor& addend) {
  return Graph::apply(std::make_shared<AddConstantOp>(addend.to(x.device())), {x});
}

}  // namespace onecu
