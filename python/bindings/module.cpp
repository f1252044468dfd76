// onecu._native. It is private: python/onecu/_native.pyi describes it, and the package wraps it.
#include <nanobind/stl/tuple.h>

#include <optional>
#include <tuple>

#include "api/model_options.h"
#include "arrays.h"
#include "core/version.h"
#include "io/txt_weights.h"
#include "join.h"
#include "model.h"
#include "models/stored_pointnet.h"
#include "presets.h"
#include "search_ops.h"
#include "training.h"

namespace onecu {
namespace {

using namespace nb::literals;

// For each of our tensor names, the source's name and the count of values.
using Layout = std::map<std::string, std::pair<std::string, size_t>>;

enum class Output { kLogProbabilities, kGlobalFeatures, kCriticalPoints };

struct BoundPredictor : Predictor {
  using Predictor::Predictor;

  int gpu = 0;
};

Clouds prepare(const BoundPredictor& predictor, const AnyArray& points,
               const std::vector<int64_t>& sizes) {
  const std::vector<int64_t> offsets = offsets_of(points, sizes);
  if (points.dtype() == nb::dtype<double>()) {
    return predictor.prepare(borrow_rows<double>(points, predictor.gpu), offsets);
  }
  require(points.dtype() == nb::dtype<float>(), "points must be float32 or float64");
  return predictor.prepare(borrow_rows<float>(points, predictor.gpu), offsets);
}

struct Call {
  const BoundPredictor& predictor;
  const AnyArray& points;
  const std::vector<int64_t>& sizes;
  uintptr_t stream;
  bool wait;
  const std::optional<nb::ndarray<nb::c_contig>>& out;

  // Fills `out` if there is one. Else it returns a new array where the points are.
  template <class T>
  nb::object run(TensorOf<T> (Predictor::*method)(const Clouds&) const) const {
    auto result = std::make_unique<TensorOf<T>>();
    {
      const nb::gil_scoped_release unlocked;
      const GpuScope gpu(predictor.info().device == Device::kCuda, predictor.gpu);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give their streams as integers.
      const StreamScope scope(reinterpret_cast<StreamHandle>(stream));
      *result = (predictor.*method)(prepare(predictor, points, sizes));
      if (out) {
        require(out->dtype() == nb::dtype<T>() && out->nbytes() == result->bytes(),
                "the output does not have the result's type and size");
        const Memory memory = memory_of(out->device_type(), out->device_id(), predictor.gpu);
        TensorOf<T>::borrow(static_cast<T*>(out->data()), result->shape(), memory)
            .copy_from_async(*result);
      }
      if (wait) synchronize(result->device());
    }
    if (out) return nb::none();
    T* data = result->data();
    const size_t shape[] = {static_cast<size_t>(result->size(0)),
                            static_cast<size_t>(result->size(1))};
    return nb::cast(nb::ndarray<nb::array_api, T>(data, 2, shape, keep(std::move(result)), nullptr,
                                                  nb::dtype<T>(), points.device_type(),
                                                  points.device_id()));
  }
};

nb::object run(const BoundPredictor& predictor, Output output, const AnyArray& points,
               const std::vector<int64_t>& sizes, uintptr_t stream, bool wait,
               const std::optional<nb::ndarray<nb::c_contig>>& out) {
  const Call call{predictor, points, sizes, stream, wait, out};
  if (output == Output::kCriticalPoints) return call.run(&Predictor::critical_points);
  return call.run(output == Output::kGlobalFeatures ? &Predictor::global_features
                                                    : &Predictor::predict);
}

void load(BoundPredictor* self, const NamedArrays& arrays, const ModelMetadata& metadata,
          const std::string& origin, ModelOptions::Device device, bool fp32, int card) {
  ArrayWeights weights(arrays, origin);
  weights.remembered = metadata;
  const nb::gil_scoped_release unlocked;
  const GpuScope gpu(device != ModelOptions::Device::kCpu, card);
  new (self)
      BoundPredictor(weights, choose_device(device), least_precision(fp32), metadata.normalize);
  self->gpu = card;
}

std::tuple<Layout, std::vector<std::string>, int64_t> recognise(const NamedArrays& arrays,
                                                                const std::string& origin) {
  const ArrayWeights stored(arrays, origin);
  const VariantWeights weights(stored);
  const Graph whole = load_pointnet(stored, Device::kCpu);
  Layout layout;
  for (const std::string& name : weights.names()) {
    layout[name] = {weights.stored_name(name), weights.read(name).values.size()};
  }
  return {layout, weights.unused_names(), whole.output_width("logp")};
}

}  // namespace
}  // namespace onecu

NB_MODULE(_native, module) {
  using namespace onecu;
  // PyTorch can keep a script's globals alive to the end, and a model among them is no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = kVersion;
  const nb::exception<Error> error(module, "Error", PyExc_ValueError);

  nb::enum_<ModelOptions::Device>(module, "Device")
      .value("auto", ModelOptions::Device::kAuto)
      .value("cpu", ModelOptions::Device::kCpu)
      .value("cuda", ModelOptions::Device::kCuda);
  nb::enum_<Output>(module, "Output")
      .value("log_probabilities", Output::kLogProbabilities)
      .value("global_features", Output::kGlobalFeatures)
      .value("critical_points", Output::kCriticalPoints);

  using Names = std::vector<std::string>;
  using Settings = std::map<std::string, std::string>;
  nb::class_<ModelMetadata>(module, "Metadata")
      .def(nb::init<bool, Names, Names, std::string, Settings>(), "normalize"_a = false,
           "class_names"_a = Names(), "fields"_a = Names(), "graph"_a = "",
           "settings"_a = Settings())
      .def_ro("normalize", &ModelMetadata::normalize)
      .def_ro("class_names", &ModelMetadata::class_names)
      .def_ro("fields", &ModelMetadata::fields)
      .def_ro("graph", &ModelMetadata::graph)
      .def_ro("settings", &ModelMetadata::settings)
      .def("empty", &ModelMetadata::empty)
      .def("to_text", &ModelMetadata::to_text)
      .def_static("from_text", &ModelMetadata::from_text);

  nb::class_<TxtWeights>(module, "TxtWeights")
      // The path is bytes, since a file's name need not be UTF-8.
      .def("__init__",
           [](TxtWeights* self, const nb::bytes& folder) { new (self) TxtWeights(folder.c_str()); })
      .def("names", &TxtWeights::names)
      .def("metadata", &TxtWeights::metadata)
      .def("read", [](const TxtWeights& self, const std::string& name) {
        return to_numpy(self.read(name));
      });

  bind_join(module);
  bind_model(module);
  bind_presets(module);
  bind_search_ops(module);
  bind_training(module);
  module.def("recognise", &recognise);
  module.def("why_no_gpu", [] { return gpu_info().why_unusable; });

  nb::class_<BoundPredictor>(module, "Predictor")
      .def("__init__", &load)
      .def("run", &run, "output"_a, "points"_a.noconvert(), "sizes"_a, "stream"_a = 0,
           "wait"_a = false, "out"_a.noconvert() = nb::none())
      .def_prop_ro("channels", [](const BoundPredictor& self) { return self.info().channels; })
      .def_prop_ro("classes", [](const BoundPredictor& self) { return self.info().classes; })
      .def_prop_ro("feature_width", [](const BoundPredictor& self) { return self.feature_width(); })
      .def_prop_ro("variant", [](const BoundPredictor& self) { return self.variant(); })
      .def_prop_ro("device",
                   [](const BoundPredictor& self) { return to_string(self.info().device); })
      .def_prop_ro("precision",
                   [](const BoundPredictor& self) { return to_string(self.info().precision); })
      .def_prop_ro("kernel", [](const BoundPredictor& self) { return self.info().kernel; });
}
