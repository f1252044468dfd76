#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/points/cloud_mean.h"
#include "ops/sum.h"

namespace onecu {

class ExpandOp : public Op {
 public:
  explicit ExpandOp(RowSpace rows) : rows_(rows) {}

  const char* kind() const override { return "expand"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require_vector_rows(kind(), inputs[0]);
    require(inputs[0].per_sample() && (to_points() || rows_.unit == RowSpace::kSamples),
            "expand: takes a row for each sample, and repeats it for that sample's points");
    return {rows_, inputs[0].row};
  }

  Operand forward(const Call& call) const override {
    const Tensor x = call[0];
    if (to_points()) return repeat_for_points(call.clouds, x);
    return broadcast_to(x.unsqueeze(1), {x.size(0), rows_.each, x.size(1)})
        .reshape({x.size(0) * rows_.each, x.size(1)});
  }

  Differentiable forward_training(const TrainingCall& call) const override {
    const auto backward = [this, clouds = call.clouds,
                           shape = call[0].shape()](const Operand& gradient) -> Gradients {
      const Tensor dy = gradient.plain();
      if (!to_points()) return {sum(dy.reshape(shape.inserted(1, rows_.each)), 1)};
      const Tensor sums = zeros(shape, dy.device());
      add_to_cloud_sum(sums, clouds.with_points(dy));
      return {sums};
    };
    return {forward(call), backward};
  }

 private:
  bool to_points() const { return rows_ == RowSpace::kPoints; }

  RowSpace rows_;
};

// Repeats each sample's row of `x` for each of the rows that the sample has in `like`, as a global
// feature is given back to every point. The node reads only `x`.
inline Value expand(Value x, Value like) {
  if (x.type().rows == like.type().rows) return x;
  return Graph::apply(std::make_shared<ExpandOp>(like.type().rows), {x});
}

}  // namespace onecu
