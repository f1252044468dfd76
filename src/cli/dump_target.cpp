#include "cli/dump_target.h"

#include <algorithm>
#include <memory>

#include "cli/dump_images.h"
#include "cli/dump_training.h"
#include "io/open_weights.h"
#include "layers/batch_norm1d.h"
#include "layers/conv1d.h"
#include "models/presets/presets.h"
#include "models/stored_pointnet.h"
#include "ops/one_hot.h"
#include "ops/reductions.h"
#include "ops/transpose.h"
#include "runtime/classifier.h"
#include "runtime/load_network.h"

namespace onecu {
namespace {

constexpr int64_t kMaxDumpPoints = 65536;

bool has_pruning_step(const Network& network) {
  const std::vector<Step>& steps = network.plan().steps;
  return std::any_of(steps.begin(), steps.end(), [](const Step& step) { return step.prunes; });
}

DumpTarget classifier_target(const Weights& weights, const Target& machine,
                             const RunOptions& options) {
  const auto network = load_network(weights, machine, options.inference_rules());
  const NetworkInfo& model = network->info();
  const auto run = [network](const DumpInput& input, const DumpOutput& output) {
    const Clouds clouds = checked_clouds(input, network->info().channels);
    output.record_indices("argmax", argmax(network->forward(clouds, output.record), -1));
  };
  return {run,          model.channels,  options.path(),
          model.kernel, model.precision, has_pruning_step(*network)};
}

// A part of the classifier, on the path that was asked for.
DumpTarget part_target(PointNetPart part, const Weights& weights, const std::string& prefix,
                       const Target& machine, const RunOptions& options) {
  const auto network =
      std::make_shared<Network>(load_pointnet_part(part, weights, prefix, options.device()),
                                "output", machine, options.inference_rules());
  const NetworkInfo& model = network->info();
  const auto run = [network](const DumpInput& input, const DumpOutput& output) {
    network->forward(checked_clouds(input, network->info().channels), output.record);
  };
  return {run,          model.channels,  options.path(),
          model.kernel, model.precision, has_pruning_step(*network)};
}

DumpTarget preset_target(const std::string& name, const Weights& weights, const Target& machine,
                         const RunOptions& options) {
  require(is_preset(weights), weights.origin(), ": does not hold the tensors of ", name);
  const LoadedModel model = load_preset(weights, machine.device);
  require(model.name == name, weights.origin(), ": holds ", model.name, ", not ", name);
  const auto network = std::make_shared<Network>(
      Plan(model.graph, model.outputs, Mode::kInference, machine, options.inference_rules()),
      weights.metadata());
  const NetworkInfo& info = network->info();
  const auto run = [network](const DumpInput& input, const DumpOutput& output) {
    const Inputs inputs = checked_inputs(input, network->plan().graph);
    output.record_indices("argmax", argmax(network->executor().run(inputs, output.record)[0], -1));
  };
  return {run,         info.channels,  options.path(),
          info.kernel, info.precision, has_pruning_step(*network)};
}

DumpTarget model_target(const std::string& name, const Arguments& arguments,
                        const RunOptions& options) {
  const auto weights = open_weights(arguments.text("--weights"));
  Target machine = options.target();
  if (arguments.has("--prune")) {
    arguments.forbid({"--dense"}, "--prune");
    machine.options.pruning = Pruning::kWherePossible;
  }
  const std::vector<std::string> presets = preset_names();
  if (name == "pointnet" || std::count(presets.begin(), presets.end(), name) != 0) {
    require(arguments.text_or("--prefix", "").empty(), "--prefix does not go with ", name);
    return name == "pointnet" ? classifier_target(*weights, machine, options)
                              : preset_target(name, *weights, machine, options);
  }
  if (name == "encoder") {
    return part_target(PointNetPart::kEncoder, *weights, arguments.text_or("--prefix", "feat"),
                       machine, options);
  }
  if (name == "stn3d") {
    return part_target(PointNetPart::kInputTransformer, *weights,
                       arguments.text_or("--prefix", "feat.stn"), machine, options);
  }
  require(name == "stnkd",
          "the models are pointnet, encoder, stn3d and stnkd, and presets such as "
          "pointnet2_sem_seg, not \"",
          name, "\"");
  return part_target(PointNetPart::kFeatureTransformer, *weights,
                     arguments.text_or("--prefix", "feat.fstn"), machine, options);
}

// A layer or an op: `function` takes a tensor on the device.
template <class Function>
DumpTarget function_target(Device device, const Function& function) {
  struct Write {
    const DumpOutput& output;
    void operator()(const Tensor& value) const { output.record("", "output", value); }
    void operator()(const IndexTensor& value) const { output.record_indices("output", value); }
  };
  DumpTarget target;
  target.run = [device, function](const DumpInput& input, const DumpOutput& output) {
    require(input.values.rank() >= 2, "has shape ", input.values.shape(),
            "; expected 2 to 4 dimensions");
    Write{output}(function(input.values.to(device)));
  };
  return target;
}

template <class Layer>
DumpTarget layer_target(const Arguments& arguments, Device device) {
  const std::string& prefix = arguments.text("--prefix");
  const Layer layer(*open_weights(arguments.text("--weights")), prefix, device);
  return function_target(device, [layer](const Tensor& x) { return layer.forward(x); });
}

DumpTarget op_target(const std::string& name, Device device) {
  if (name == "max") return function_target(device, [](const Tensor& x) { return max(x, -1); });
  if (name == "argmax") {
    return function_target(device, [](const Tensor& x) { return argmax(x, -1); });
  }
  require(name == "transpose", "the ops are max, argmax and transpose, not \"", name, "\"");
  return function_target(device, [](const Tensor& x) { return transpose(x); });
}

}  // namespace

Clouds checked_clouds(const DumpInput& input, int64_t channels) {
  Clouds clouds(input.values, input.offsets);
  require(clouds.channels() == channels, "model needs ", channels, " channels, data has ",
          clouds.channels());
  require(clouds.rows() <= kMaxDumpPoints, "has ", clouds.rows(), " points; a dump takes at most ",
          kMaxDumpPoints);
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    if (clouds.size(cloud) == 0) throw CloudError(cloud, "has no points");
  }
  require_finite_points(clouds);
  return clouds;
}

Inputs checked_inputs(const DumpInput& input, const Graph& graph) {
  Inputs inputs(checked_clouds(input, graph.channels()).to(graph.device()));
  if (graph.sample_inputs().empty()) return inputs;
  const std::vector<int64_t>& categories = input.categories;
  const int64_t count = graph[graph.sample_inputs()[0]].type.width();
  const auto is_known = [&](int64_t category) { return category >= 0 && category < count; };
  require(static_cast<int64_t>(categories.size()) == inputs.samples &&
              std::all_of(categories.begin(), categories.end(), is_known),
          "needs a categories.npy with a number from 0 to ", count - 1, " for each of its ",
          inputs.samples, " clouds");
  inputs.per_sample.emplace_back(
      one_hot(IndexTensor::from_vector({categories.begin(), categories.end()}, {inputs.samples},
                                       graph.device()),
              count));
  return inputs;
}

DumpTarget load_dump_target(const Arguments& arguments, const RunOptions& options) {
  const std::string& kind = arguments.text("--target");
  const std::string& name = arguments.text("--name");
  if (kind == "layer" && is_image_layer(name)) {
    arguments.forbid({"--data"}, "--target layer");
    return image_layer_target(name, arguments, options);
  }
  arguments.forbid({"--kernel-size", "--stride", "--padding", "--ceil-mode"}, name);
  if (kind == "model") return model_target(name, arguments, options);
  arguments.forbid({"--data"}, "--target " + kind);
  if (kind == "training") {
    arguments.forbid({"--prefix", "--kernel"}, "--target training");
    return training_target(name, *open_weights(arguments.text("--weights")), options);
  }
  if (kind == "op") return op_target(name, options.device());
  if (name == "linear") return layer_target<Linear>(arguments, options.device());
  if (name == "conv1d") return layer_target<Conv1d>(arguments, options.device());
  require(name == "batchnorm1d", "the layers are linear, conv1d, batchnorm1d, conv2d, maxpool2d ",
          "and batchnorm2d, not \"", name, "\"");
  return layer_target<BatchNorm1d>(arguments, options.device());
}

}  // namespace onecu
