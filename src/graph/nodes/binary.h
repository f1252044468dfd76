// Element-wise functions of two values that have the same rows. A dimension of size 1 is broadcast.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "graph/nodes/add.h"
#include "ops/extremum.h"
#include "ops/fill.h"
#include "ops/sum.h"

namespace onecu {

struct BinaryFunction {
  const char* name;
  Tensor (*forward)(const Tensor& a, const Tensor& b);
  OperandGradients (*backward)(const Tensor& a, const Tensor& b, const Tensor& dy);
};

class BinaryOp : public Op {
 public:
  explicit BinaryOp(const BinaryFunction& function) : function_(function) {}

  static Value append(const BinaryFunction& function, Value a, Value b) {
    return Graph::apply(std::make_shared<BinaryOp>(function), {a, b});
  }

  const char* kind() const override { return function_.name; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const Shape &a = inputs[0].row, &b = inputs[1].row;
    require(inputs[0].rows == inputs[1].rows, kind(), ": its inputs do not have the same rows");
    Shape row = a;
    for (int dim = 0; dim < a.rank(); ++dim) {
      require(a.rank() == b.rank() && (a[dim] == b[dim] || std::min(a[dim], b[dim]) == 1), kind(),
              ": rows of ", a, " do not match rows of ", b);
      row = row.resized(dim, std::max(a[dim], b[dim]));
    }
    return {inputs[0].rows, row};
  }

  Operand forward(const Call& call) const override { return function_.forward(call[0], call[1]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor a = call[0], b = call[1];
    return {function_.forward(a, b), [this, a, b](const Operand& dy) -> Gradients {
              const OperandGradients gradients = function_.backward(a, b, dy.plain());
              return {gradients.a, gradients.b};
            }};
  }

 private:
  BinaryFunction function_;
};

// With rows of one shape, this is the `a + b` that rules look for.
inline Value add(Value a, Value b) {
  return a.type().row == b.type().row ? a + b : BinaryOp::append({"add", add, add_backward}, a, b);
}
inline Value operator-(Value a, Value b) {
  return BinaryOp::append({"sub", sub, sub_backward}, a, b);
}
inline Value operator*(Value a, Value b) {
  return BinaryOp::append({"mul", mul, mul_backward}, a, b);
}
inline Value operator/(Value a, Value b) {
  return BinaryOp::append({"div", div, div_backward}, a, b);
}
inline Value maximum(Value a, Value b) {
  return BinaryOp::append({"maximum", maximum, maximum_backward}, a, b);
}
inline Value minimum(Value a, Value b) {
  return BinaryOp::append({"minimum", minimum, minimum_backward}, a, b);
}

// `x` where `keep` is not zero, and elsewhere zero, even in the place of a NaN.
inline Value mask(Value x, Value keep) {
  const auto backward = [](const Tensor& a, const Tensor& b, const Tensor& dy) {
    return OperandGradients{sum_to(mask(dy, b), a.shape()), zeros(b.shape(), b.device())};
  };
  return BinaryOp::append({"mask", mask, backward}, x, keep);
}

}  // namespace onecu
