#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "ops/integrate_and_fire.h"

namespace onecu {

class IntegrateAndFireOp : public Op {
 public:
  explicit IntegrateAndFireOp(int64_t time_steps) : steps(time_steps) {}

  const char* kind() const override { return "integrate_and_fire"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const RowSpace each_step(RowSpace::kSamples, steps);
    require(steps > 0 && (inputs[0].per_sample() || inputs[0].rows == each_step), kind(),
            ": takes a row for each sample, or for each of its ", steps, " steps");
    return {each_step, inputs[0].row};
  }

  Operand forward(const Call& call) const override {
    return integrate_and_fire(call[0], call.samples, steps);
  }

  int64_t steps;
};

// A layer of spiking neurons, for inference. The result has a row for each time step of each
// sample.
inline Value integrate_and_fire(Value x, int64_t steps) {
  return Graph::apply(std::make_shared<IntegrateAndFireOp>(steps), {x});
}

}  // namespace onecu
