#include "cli/dump_training.h"

#include <memory>

#include "models/trainable_pointnet.h"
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

void dump_steps(TrainablePointNet& model, OptimizerKind kind, const DumpInput& input,
                const Recorder& record) {
  const NetworkInfo& info = model.model().info();
  const Clouds batch = checked_clouds(input, info.channels).to(info.device);
  const IndexTensor labels = checked_labels(input, batch.count(), info.classes, info.device);
  OptimizerOptions options(kind);
  options.momentum = 0.9;
  options.weight_decay = 0.125;  // Its products are exact, so Adam cannot magnify their rounding.
  Optimizer optimizer(model.parameters(), options);
  for (int64_t step = 0; step < kDumpedSteps; ++step) {
    const std::string prefix = concat("step", step + 1);
    const auto note = [&](const std::string& name, const Tensor& value) {
      record(prefix, name.c_str(), value);
    };
    note("loss", model.compute_gradients(batch, labels, RandomKey(step), Recorder(note)).loss);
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
  const Device device = options.device();
  GradientOptions settings;
  settings.fused = options.fused();
  settings.precision = options.fused_options().precision;
  settings.label_smoothing = 0.1F;
  const TrainablePointNet loaded(weights, device, settings);
  const auto start = std::make_shared<MemoryWeights>(loaded.parameters().snapshot(0));
  const auto run = [=](const DumpInput& input, const DumpOutput& output) {
    TrainablePointNet model(*start, device, settings);
    dump_steps(model, kind, input, output.record);
  };
  return {run, loaded.model().info().channels, options.path(), options.path(), loaded.precision()};
}

}  // namespace onecu
