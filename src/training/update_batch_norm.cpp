#include "training/update_batch_norm.h"

#include <utility>
#include <vector>

#include "graph/nodes/batch_norm.h"
#include "graph/plan.h"

namespace onecu {

void update_batch_norm(const Graph& graph, const std::string& output, int64_t batches,
                       const std::function<Inputs(int64_t)>& batch) {
  // A plan for inference leaves dropout out, and without rules each of its steps is one op.
  const Plan plan(graph, {output}, Mode::kInference, Target::of(graph.device()), {});
  const Recorder off;
  for (int64_t number = 0; number < batches; ++number) {
    const Inputs inputs = batch(number);
    std::vector<Operand> values = inputs.as_values_of(plan.graph);
    RunStates states;
    for (const Step& step : plan.steps) {
      Op& op = *plan.graph[step.output()].op;
      const TrainingCall call({values, step.inputs, inputs.clouds, inputs.samples, states, {}},
                              off);
      auto* norm = dynamic_cast<BatchNormOp*>(&op);
      if (norm == nullptr) {
        values[step.output()] = op.forward_training(call).y;
        continue;
      }
      float& momentum = norm->layer.parameters.momentum;
      const float usual = std::exchange(momentum, 1.0F / static_cast<float>(number + 1));
      values[step.output()] = norm->forward_training(call).y;
      momentum = usual;
    }
  }
}

}  // namespace onecu
