#include "training.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>

#include <optional>
#include <tuple>

#include "api/model_options.h"
#include "ops/points/normalize.h"
#include "training/recipe_by_name.h"
#include "training/trainer.h"

namespace onecu {
namespace {

// Points on the host, the clouds' sizes as offsets_of takes them, and the labels.
using LabelledArray = std::tuple<AnyArray, std::vector<int64_t>, std::vector<int32_t>>;
using EpochCallback = std::function<void(int64_t, float, float, float, float)>;

// A copy, since Python may change its array while the trainer runs.
LabelledClouds to_labelled(const LabelledArray& data, bool normalize, Device device) {
  const auto& [array, sizes, labels] = data;
  const Clouds clouds(Tensor(borrow_rows<float>(array).shape(), staging_for(device)),
                      offsets_of(array, sizes));
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    if (clouds.size(cloud) == 0) throw CloudError(cloud, "has no points");
  }
  if (!normalize) {
    clouds.points().copy_from(borrow_rows<float>(array));
  } else if (array.dtype() == nb::dtype<double>()) {
    normalize_into(clouds, borrow_rows<double>(array));
  } else {
    normalize_into(clouds, borrow_rows<float>(array));
  }
  return {clouds, labels};
}

nb::dict train(const LabelledArray& data, const std::optional<LabelledArray>& test,
               const std::optional<NamedArrays>& start, const NamedSettings& settings,
               const ModelOptions::Device device, bool fp32, bool normalize, int64_t classes,
               const EpochCallback& on_epoch) {
  const Recipe recipe = recipe_by_name(settings, "");
  MemoryWeights trained;
  {
    const nb::gil_scoped_release unlocked;
    const GpuScope gpu(device != ModelOptions::Device::kCpu);
    TrainerOptions options;
    options.device = choose_device(device);
    options.precision = least_precision(fp32);
    options.classes = classes;
    const ArrayWeights initial(start.value_or(NamedArrays()), "init");
    Trainer trainer(to_labelled(data, normalize, options.device), recipe, options,
                    start ? &initial : nullptr);
    try {
      if (test) trainer.test_on(to_labelled(*test, normalize, options.device));
    } catch (const CloudError& error) {
      fail("test ", error.what());
    }
    trainer.run([&] {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (trainer.steps_done() % trainer.steps_per_epoch() != 0) return true;
      const EpochMetrics& last = trainer.history().back();
      on_epoch(static_cast<int64_t>(trainer.history().size()), last.loss, last.accuracy,
               last.test_accuracy, last.seconds);
      return true;
    });
    trained = trainer.weights();
  }
  nb::dict tensors;
  for (auto& [name, tensor] : trained.tensors) tensors[name.c_str()] = to_numpy(std::move(tensor));
  return tensors;
}

}  // namespace

void bind_training(nb::module_& module) {
  using namespace nb::literals;
  module.def("train", &train, "data"_a, "test"_a.none(), "start"_a.none(), "settings"_a, "device"_a,
             "fp32"_a, "normalize"_a, "classes"_a, "on_epoch"_a);
}

}  // namespace onecu
