// Reading a cloud's rows by the indices of a search, in a graph.
#pragma once

#include <memory>
#include <vector>

#include "graph/nodes/search_operands.h"
#include "ops/search/groups.h"
#include "ops/unary.h"

namespace onecu {

// Its inputs are the rows, the indices and, if it subtracts them, the centres.
class GatherOp : public WholeCloudOp {
 public:
  GatherOp(Value x, Value indices) : rows{indices.type().rows, x.type().rows} {}

  const char* kind() const override { return "gather"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    for (const ValueType& input : inputs) require_vector_rows(kind(), input);
    require(
        inputs.size() == 2 || (inputs[2].rows == rows.queries && inputs[2].row == inputs[0].row),
        kind(), ": takes a centre of ", inputs[0].width(), " channels for each row of indices");
    return {times(kind(), rows.queries, inputs[1].width()), inputs[0].row};
  }

  Operand forward(const Call& call) const override { return gathered(call, rows.map_of(call, 1)); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const RowMap map = rows.map_of(call, 1);
    const auto backward = [map, needs_dx = call.needs_input_gradient,
                           has_centres = call.inputs.size() == 3](const Operand& gradient) {
      const Tensor dy = gradient.plain();
      Gradients gradients{needs_dx ? scatter_rows(dy, map) : Operand()};
      if (!has_centres) return gradients;
      const Tensor at_centres = group_sum(dy, map.count());
      scale_(at_centres, -1);
      return Gradients{gradients[0], Operand(), at_centres};
    };
    return {gathered(call, map), backward};
  }

  const IndexRows rows;

 private:
  static Tensor gathered(const Call& call, const RowMap& map) {
    return gather_rows(call[0], map, call.inputs.size() == 3 ? call[2] : Tensor());
  }
};

// A row of `x` for each index. The rows of one query's indices form a group.
inline Value gather(Value x, Value indices) {
  return Graph::apply(std::make_shared<GatherOp>(x, indices), {x, indices});
}

// The same, less each query's row of `centres`.
inline Value gather_offsets(Value x, Value indices, Value centres) {
  return Graph::apply(std::make_shared<GatherOp>(x, indices), {x, indices, centres});
}

class InterpolationWeightsOp : public ConstantInTrainingOp {
 public:
  explicit InterpolationWeightsOp(InterpolationWeight form) : form_(form) {}

  const char* kind() const override { return "interpolation_weights"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    return inputs[0];
  }

  Operand forward(const Call& call) const override { return interpolation_weights(call[0], form_); }

 private:
  InterpolationWeight form_;
};

// No gradient flows through them.
inline Value interpolation_weights(Value squared_distances, InterpolationWeight form) {
  return Graph::apply(std::make_shared<InterpolationWeightsOp>(form), {squared_distances});
}

class InterpolateOp : public WholeCloudOp {
 public:
  InterpolateOp(Value x, Value indices, Value weights)
      : rows{indices.type().rows, x.type().rows},
        weights_may_learn_(weights.graph->op<ConstantInTrainingOp>(weights.index) == nullptr) {}

  const char* kind() const override { return "interpolate"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    for (const ValueType& input : inputs) require_vector_rows(kind(), input);
    require(inputs[2].rows == rows.queries && inputs[2].row == inputs[1].row, kind(),
            ": takes a weight for each index");
    return {rows.queries, inputs[0].row};
  }

  Operand forward(const Call& call) const override {
    return interpolate_rows(call[0], rows.map_of(call, 1), call[2]);
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const RowMap map = rows.map_of(call, 1);
    const Tensor x = call[0], weights = call[2];
    const auto backward = [this, map, x, weights, needs_dx = call.needs_input_gradient](
                              const Operand& gradient) -> Gradients {
      const Tensor dy = gradient.plain();
      return {needs_dx ? scatter_rows(dy, map, weights) : Operand(), Operand(),
              weights_may_learn_ ? interpolate_backward_weights(x, map, dy) : Operand()};
    };
    return {interpolate_rows(x, map, weights), backward};
  }

  const IndexRows rows;

 private:
  bool weights_may_learn_;
};

// For each query, the weighted sum of the rows of `x` that its indices name.
inline Value interpolate(Value x, Value indices, Value weights) {
  return Graph::apply(std::make_shared<InterpolateOp>(x, indices, weights), {x, indices, weights});
}

}  // namespace onecu
