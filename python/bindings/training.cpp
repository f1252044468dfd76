#include "training.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/tuple.h>

#include <optional>
#include <tuple>

#include "api/model_options.h"
#include "graph/plan_text.h"
#include "models/load_model.h"
#include "models/stored_pointnet.h"
#include "ops/points/normalize.h"
#include "training/example_batches.h"
#include "training/fine_tuning.h"
#include "training/model_trainer.h"
#include "training/recipe_by_name.h"

namespace onecu {
namespace {

// On the host: the points, the clouds' sizes as offsets_of takes them, the other inputs, and the
// targets. See Examples.
using ExampleArrays = std::tuple<std::optional<AnyArray>, std::vector<int64_t>,
                                 std::vector<HostFloats>, std::optional<HostFloats>>;
using CheckpointParts = std::tuple<int64_t, std::map<std::string, std::string>, nb::dict>;

// These make copies, since Python may change its arrays while the trainer runs.
Tensor copy_of(const HostFloats& array, Device device) {
  Shape shape;
  for (size_t dim = 0; dim < array.ndim(); ++dim)
    shape = shape.inserted(-1, static_cast<int64_t>(array.shape(dim)));
  Tensor copy(shape, device);
  copy.copy_from_async(Tensor::borrow(const_cast<float*>(array.data()), shape, Memory::kHost));
  return copy;
}

Clouds copy_of(const AnyArray& array, const std::vector<int64_t>& sizes, bool normalize,
               Memory memory) {
  Clouds clouds(Tensor(borrow_rows<float>(array).shape(), memory), offsets_of(array, sizes));
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    if (clouds.size(cloud) == 0) throw CloudError(cloud, "has no points");
  }
  if (normalize && array.dtype() == nb::dtype<double>()) {
    normalize_into(clouds, borrow_rows<double>(array));
    return clouds;
  }
  require(array.dtype() == nb::dtype<float>(), "points must be float32");
  if (normalize) {
    normalize_into(clouds, borrow_rows<float>(array));
  } else {
    clouds.points().copy_from_async(borrow_rows<float>(array));
  }
  return clouds;
}

Examples copy_of(const ExampleArrays& arrays, bool normalize, Memory points_memory, Device others) {
  const auto& [points, sizes, inputs, targets] = arrays;
  require(points || !inputs.empty(), "a batch has no inputs");
  Examples examples;
  if (points) examples.clouds = copy_of(*points, sizes, normalize, points_memory);
  for (const HostFloats& input : inputs) examples.inputs.push_back(copy_of(input, others));
  if (targets) examples.targets = copy_of(*targets, others);
  examples.count = points ? examples.clouds.count() : examples.inputs[0].size(0);
  return examples;
}

// Batches from a Python object with steps_per_epoch, batch_size and draw(step).
class PythonBatches : public BatchSource {
 public:
  PythonBatches(nb::object source, Graph graph, const Recipe& recipe)
      : source_(std::move(source)),
        graph_(std::move(graph)),
        recipe_(recipe),
        steps_(nb::cast<int64_t>(source_.attr("steps_per_epoch"))),
        batch_size_(nb::cast<int64_t>(source_.attr("batch_size"))) {
    require(steps_ >= 1 && batch_size_ >= 1, "an epoch has no batch");
  }

  int64_t steps_per_epoch() const override { return steps_; }
  int64_t batch_size() const override { return batch_size_; }
  TrainingSettings settings() const override { return recipe_.settings(); }

  TrainingBatch draw(int64_t step) override {
    const nb::gil_scoped_acquire locked;
    const Device device = graph_.device();
    const Examples drawn = copy_of(nb::cast<ExampleArrays>(source_.attr("draw")(step)), false,
                                   memory_on(device), device);
    Inputs inputs({drawn.inputs.begin(), drawn.inputs.end()}, drawn.count);
    inputs.clouds = drawn.clouds;
    return batch_for(graph_, inputs, drawn.targets, key_for(SeedUse::kDropout, recipe_, step));
  }

 private:
  nb::object source_;
  Graph graph_;
  Recipe recipe_;
  int64_t steps_, batch_size_;
};

nb::dict to_dict(MemoryWeights&& weights) {
  nb::dict tensors;
  for (auto& [name, tensor] : weights.tensors) tensors[name.c_str()] = to_numpy(std::move(tensor));
  return tensors;
}

class BoundTraining {
 public:
  // `data` is ExampleArrays, or a source for PythonBatches.
  BoundTraining(const NamedArrays& arrays, const ModelMetadata& metadata, const nb::object& data,
                const NamedSettings& settings, const Objective& objective,
                ModelOptions::Device device, bool fp32, int gpu)
      : on_gpu_(device != ModelOptions::Device::kCpu), gpu_(gpu) {
    const Recipe recipe = recipe_by_name(settings, "");
    ArrayWeights weights(arrays, "the model");
    weights.remembered = metadata;
    const GpuScope card(on_gpu_, gpu_);
    const Target target = Target::of(choose_device(device), {least_precision(fp32)});
    LoadedModel model = load_model(weights, target.device);
    if (recipe.dropout > 0) {
      require(model.is_pointnet_classifier, "only PointNet's classifier takes the setting dropout");
      model.graph = load_pointnet(weights, target.device, recipe.dropout);
    }
    const auto make_batches = [&](const Graph& graph) -> std::shared_ptr<BatchSource> {
      if (!nb::isinstance<nb::tuple>(data))
        return std::make_shared<PythonBatches>(data, graph, recipe);
      return std::make_shared<ExampleBatches>(
          graph,
          copy_of(nb::cast<ExampleArrays>(data), metadata.normalize, staging_for(target.device),
                  Device::kCpu),
          recipe);
    };
    trainer = std::make_unique<ModelTrainer>(model, objective, recipe, target, make_batches);
  }

  ~BoundTraining() {
    const GpuScope card(on_gpu_, gpu_);
    trainer.reset();
  }
  BoundTraining(const BoundTraining&) = delete;
  BoundTraining& operator=(const BoundTraining&) = delete;

  // Returns the learning rate, the seconds so far, the loss and the accuracy.
  std::tuple<float, float, float, float> run_epoch() const {
    const nb::gil_scoped_release unlocked;
    const GpuScope card(on_gpu_, gpu_);
    require(trainer->steps_done() < trainer->total_steps(), "the run is over");
    trainer->run([&] {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return trainer->steps_done() % trainer->steps_per_epoch() != 0;
    });
    const EpochMetrics& last = trainer->history().back();
    return {last.rate, last.seconds, last.loss, last.accuracy};
  }

  nb::dict weights() const {
    const GpuScope card(on_gpu_, gpu_);
    return to_dict(trainer->weights());
  }

  CheckpointParts checkpoint() const {
    const GpuScope card(on_gpu_, gpu_);
    Checkpoint saved = trainer->checkpoint();
    return {saved.step, saved.settings, to_dict(std::move(saved.state))};
  }

  void restore(int64_t step, const std::map<std::string, std::string>& settings,
               const NamedArrays& state) const {
    const GpuScope card(on_gpu_, gpu_);
    Checkpoint saved{step, settings, {}};
    saved.state.tensors = ArrayWeights(state, "").tensors;
    trainer->restore(saved);
  }

  std::unique_ptr<ModelTrainer> trainer;

 private:
  bool on_gpu_;
  int gpu_;
};

// The weights that `onecu train` starts PointNet from, with the same settings.
nb::dict pointnet_start(const std::optional<NamedArrays>& init, int64_t channels, int64_t classes,
                        const NamedSettings& settings) {
  const RandomKey key = key_for(SeedUse::kWeights, recipe_by_name(settings, ""));
  return to_dict(init ? fitted_to_classes(ArrayWeights(*init, "init"), classes, key)
                      : fresh_pointnet(channels, classes, key));
}

}  // namespace

void bind_training(nb::module_& module) {
  using namespace nb::literals;
  using Self = const BoundTraining&;
  nb::enum_<LossKind>(module, "Loss")
      .value("cross_entropy", LossKind::kCrossEntropy)
      .value("mse", LossKind::kMeanSquaredError)
      .value("l1", LossKind::kMeanAbsoluteError);
  nb::class_<Objective>(module, "Objective")
      .def(nb::init<LossKind, std::vector<float>, std::vector<std::string>>());
  nb::class_<BoundTraining>(module, "Training")
      .def(nb::init<const NamedArrays&, const ModelMetadata&, const nb::object&,
                    const NamedSettings&, const Objective&, ModelOptions::Device, bool, int>())
      .def("run_epoch", &BoundTraining::run_epoch)
      .def("weights", &BoundTraining::weights)
      .def("checkpoint", &BoundTraining::checkpoint)
      .def("restore", &BoundTraining::restore)
      .def("plan", [](Self self) { return to_text(self.trainer->plan()); })
      .def_prop_ro(
          "epochs",
          [](Self self) { return self.trainer->total_steps() / self.trainer->steps_per_epoch(); })
      .def_prop_ro("epochs_done", [](Self self) { return self.trainer->history().size(); });
  module.def("pointnet_start", &pointnet_start, "init"_a.none(), "channels"_a, "classes"_a,
             "settings"_a);
}

}  // namespace onecu
