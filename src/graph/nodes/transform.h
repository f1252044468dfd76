// What a spatial transformer network needs: a matrix for each cloud, and its product with the
// cloud's points.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/points/transform_backward.h"
#include "ops/transform.h"

namespace onecu {

class AddIdentityOp : public Op {
 public:
  AddIdentityOp(int64_t k, Device device) : matrix(identity({k, k}, device)) {}

  const char* kind() const override { return "add_identity"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require(inputs[0].per_sample() && inputs[0].row == Shape{matrix.elements()},
            "add_identity: takes ", matrix.elements(), " channels for each cloud");
    return {RowSpace::kSamples, matrix.shape()};
  }

  Operand forward(const Call& call) const override {
    return add(call[0].reshape(matrix.shape().inserted(0, call.samples)), matrix);
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    return {forward(call), [shape = call[0].shape()](const Operand& dy) -> Gradients {
              return {dy.plain().reshape(shape)};
            }};
  }

  const Tensor matrix;
};

// Reads each cloud's k * k channels as a matrix, and adds the identity to it.
inline Value add_identity(Value x, int64_t k) {
  return Graph::apply(std::make_shared<AddIdentityOp>(k, x.device()), {x});
}

class TransformOp : public Op {
 public:
  const char* kind() const override { return "transform"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const ValueType &x = inputs[0], &matrices = inputs[1];
    require(x.per_point() && matrices.per_sample() && matrices.row.rank() == 2 &&
                matrices.row[0] == matrices.row[1] && matrices.row[0] <= x.width(),
            "transform: takes points, and a square matrix for each cloud that is no wider than "
            "they are");
    return x;
  }

  Operand forward(const Call& call) const override {
    return transform_points(call.points(0), call[1]);
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Clouds x = call.points(0);
    const Tensor matrices = call[1];
    const auto backward =
        [x, matrices, needs_dx = call.needs_input_gradient](const Operand& gradient) -> Gradients {
      const Tensor dy = gradient.plain();
      return {needs_dx ? transform_backward_points(x.with_points(dy), matrices) : Operand(),
              transform_backward_transforms(x, dy, matrices.size(1))};
    };
    return {transform_points(x, matrices), backward};
  }
};

// Multiplies the first k channels of each point by its cloud's k x k matrix.
inline Value transform(Value points, Value matrices) {
  return Graph::apply(std::make_shared<TransformOp>(), {points, matrices});
}

}  // namespace onecu
