#include "training/mlp_training.h"

#include <utility>

#include "graph/gathered_rows.h"
#include "graph/rules/linear_relu.h"
#include "graph/rules/mlp_step.h"
#include "graph/squared_error.h"

namespace onecu {

MlpMath mlp_math_named(const std::string& name) {
  if (name == "plain") return MlpMath::kPlain;
  if (name == "fp32") return MlpMath::kFp32;
  require(name == "tf32", "the choices of arithmetic are fp32, tf32 and plain, not \"", name, "\"");
  return MlpMath::kTf32;
}

Rules mlp_training_rules(MlpMath math) {
  if (math == MlpMath::kPlain) return {linear_relu_rule};
  return {math == MlpMath::kTf32 ? mlp_step_tf32_rule : mlp_step_rule, linear_relu_rule};
}

// At a constant rate, D is -(1 - momentum) rate times SGD's velocity.
OptimizerOptions damped_momentum(double rate, double momentum, double weight_cost) {
  OptimizerOptions options(OptimizerKind::kSgd);
  options.rate = (1 - momentum) * rate;
  options.momentum = momentum;
  options.weight_decay = weight_cost;
  options.decays_biases = false;
  return options;
}

TrainingSetup mlp_training(const Graph& graph, const MlpTraining& training,
                           std::shared_ptr<BatchSource> batches, int64_t epochs, Ranks& ranks) {
  Schedule constant;
  constant.kind = ScheduleKind::kStep;
  constant.step_factor = 1;
  return {graph,
          Target::of(graph.device()),
          mlp_training_rules(training.math),
          std::make_shared<SquaredError>(training.loss_scale),
          std::move(batches),
          training.optimizer,
          constant,
          epochs,
          {},
          &ranks};
}

TrainingBatch share_of_rows(const Tensor& inputs, const Tensor& targets, const IndexTensor& rows,
                            RandomKey noise, const Ranks& ranks) {
  require(inputs.size(0) == targets.size(0), inputs.size(0), " inputs have ", targets.size(0),
          " targets");
  const Ranks::Share share = ranks.share_of(rows.defined() ? rows.elements() : inputs.size(0));
  const auto own = [&](const Tensor& table) -> Operand {
    if (!rows.defined()) return table.slice(share.first, share.count);
    return packed_operand<GatheredRows>(table, rows.slice(share.first, share.count));
  };
  TrainingBatch batch{Inputs({own(inputs)}, share.count), {{}, own(targets)}, noise};
  batch.inputs.first_sample = share.first;
  return batch;
}

}  // namespace onecu
