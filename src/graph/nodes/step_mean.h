#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/sum.h"

namespace onecu {

class StepMeanOp : public Op {
 public:
  explicit StepMeanOp(int64_t steps) : steps_(steps) {}

  const char* kind() const override { return "step_mean"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    require(inputs[0].rows.unit == RowSpace::kSamples, kind(), ": takes rows of samples");
    require_vector_rows(kind(), inputs[0]);
    return {RowSpace::kSamples, inputs[0].row};
  }

  Operand forward(const Call& call) const override {
    const Tensor x = call[0];
    return mean(x.reshape({call.samples, steps_, x.size(1)}), 1);
  }

 private:
  int64_t steps_;
};

// The mean of each sample's rows, such as those of its time steps. It is for inference.
inline Value step_mean(Value x) {
  return Graph::apply(std::make_shared<StepMeanOp>(x.type().rows.each), {x});
}

}  // namespace onecu
