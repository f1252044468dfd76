#include "cli/dump_training.h"

#include <memory>
#include <utility>

#include "graph/draw_parameters.h"
#include "graph/rules/training_rules.h"
#include "graph/training_executor.h"
#include "models/presets/presets.h"
#include "models/stored_pointnet.h"
#include "training/fine_tuning.h"
#include "training/objective.h"
#include "training/optimizer.h"
#include "training/schedule.h"

namespace onecu {
namespace {

constexpr int64_t kDumpedSteps = 3;

// A point with the label -1 counts in no loss.
IndexTensor checked_labels(const DumpInput& input, const Graph& graph, const Inputs& batch) {
  const ValueType& logp = graph[graph.output("logp")].type;
  const int64_t rows = logp.rows.count(batch.clouds.rows(), batch.samples);
  require(static_cast<int64_t>(input.labels.size()) == rows, "needs a labels.npy with one label ",
          "for each of its ", rows, logp.per_sample() ? " clouds" : " points");
  const int64_t least = logp.per_sample() ? 0 : -1;
  for (const int64_t label : input.labels) {
    require(label >= least && label < logp.width(), "has label ", label, ", outside ", least,
            " to ", logp.width() - 1);
  }
  return IndexTensor::from_vector({input.labels.begin(), input.labels.end()}, {rows},
                                  graph.device());
}

LoadedModel model_to_train(const Weights& weights, Device device) {
  if (is_preset(weights)) return load_preset(weights, device);
  return {load_pointnet(weights, device, kStockDropout), {"logp"}, "pointnet"};
}

// Training changes a graph's weights, so each case loads its own from this copy.
MemoryWeights starting_weights(const Weights& weights) {
  MemoryWeights copy = state_dict(model_to_train(weights, Device::kCpu).graph);
  if (!is_preset(weights)) return named_as(weights, std::move(copy));
  copy.remembered = weights.metadata();
  return copy;
}

void dump_steps(TrainingExecutor& model, OptimizerOptions options, const DumpInput& input,
                const Recorder& record) {
  const Inputs batch = checked_inputs(input, model.plan().graph);
  const IndexTensor labels = checked_labels(input, model.plan().graph, batch);
  options.momentum = 0.9;
  options.weight_decay = 0.125;  // Its products are exact, so Adam cannot magnify their rounding.
  Optimizer optimizer(model.parameters(), options);
  for (int64_t step = 0; step < kDumpedSteps; ++step) {
    const std::string prefix = concat("step", step + 1);
    const auto note = [&](const std::string& name, const Tensor& value) {
      record(prefix, name.c_str(), value);
    };
    note("loss",
         model.compute_gradients(batch, {labels, {}}, RandomKey(step), Recorder(note)).loss);
    optimizer.step(Schedule().factor(step, 1, kDumpedSteps));
    for (const ParameterSet::Entry& entry : model.parameters().entries()) {
      if (entry.gradient.defined()) note(entry.name + ".grad", entry.gradient);
      note(entry.name, entry.value);
    }
  }
}

}  // namespace

DumpTarget training_target(const std::string& name, const Weights& weights,
                           const RunOptions& options) {
  OptimizerOptions optimizer(optimizer_named(name));
  optimizer.frozen = model_to_train(weights, Device::kCpu).frozen;
  const Target target = options.target();
  const Rules rules = !options.fused()     ? Rules()
                      : is_preset(weights) ? point_training_rules()
                                           : pointnet_training_rules();
  const auto start = std::make_shared<MemoryWeights>(starting_weights(weights));
  const auto load = [=] {
    Recipe recipe;
    recipe.label_smoothing = 0.1F;
    recipe.regulariser = 1e-3F;
    const Graph graph = model_to_train(*start, target.device).graph;
    return std::make_unique<TrainingExecutor>(graph, criterion_for(graph, {}, recipe), target,
                                              rules);
  };
  const auto run = [=](const DumpInput& input, const DumpOutput& output) {
    dump_steps(*load(), optimizer, input, output.record);
  };
  const Plan plan = load()->plan();
  return {run, plan.graph.channels(), options.path(), options.path(), plan.precision()};
}

}  // namespace onecu
