#include "cli/dump_training.h"

#include <memory>

#include "graph/draw_parameters.h"
#include "graph/rules/training_rules.h"
#include "graph/training_executor.h"
#include "models/stored_pointnet.h"
#include "training/classifier_loss.h"
#include "training/fine_tuning.h"
#include "training/optimizer.h"
#include "training/schedule.h"

namespace onecu {
namespace {

constexpr int64_t kDumpedSteps = 3;

IndexTensor checked_labels(const DumpInput& input, int64_t clouds, int64_t classes, Device device) {
  require(static_cast<int64_t>(input.labels.size()) == clouds, "needs a labels.npy with one label ",
          "for each of its ", clouds, " clouds");
  for (const int64_t label : input.labels) {
    require(label >= 0 && label < classes, "has label ", label, ", outside 0 to ", classes - 1);
  }
  return IndexTensor::from_vector({input.labels.begin(), input.labels.end()}, {clouds}, device);
}

void dump_steps(TrainingExecutor& model, OptimizerKind kind, const DumpInput& input,
                const Recorder& record) {
  const Graph& graph = model.plan().graph;
  const Clouds batch = checked_clouds(input, graph.channels()).to(graph.device());
  const IndexTensor labels =
      checked_labels(input, batch.count(), graph.output_width("logp"), graph.device());
  OptimizerOptions options(kind);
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
  const OptimizerKind kind = optimizer_named(name);
  const Target target = options.target();
  const Rules rules = options.fused() ? point_training_rules() : Rules();
  // Training changes a graph's weights, so each case loads its own from this copy.
  const auto start = std::make_shared<MemoryWeights>(
      named_as(weights, state_dict(load_pointnet(weights, Device::kCpu))));
  const auto load = [=] {
    const Graph graph = load_pointnet(*start, target.device, kStockDropout);
    return std::make_unique<TrainingExecutor>(
        graph, std::make_shared<ClassifierLoss>(graph, 0.1F, 1e-3F), target, rules);
  };
  const auto run = [=](const DumpInput& input, const DumpOutput& output) {
    dump_steps(*load(), kind, input, output.record);
  };
  const Plan plan = load()->plan();
  return {run, plan.graph.channels(), options.path(), options.path(), plan.precision()};
}

}  // namespace onecu
