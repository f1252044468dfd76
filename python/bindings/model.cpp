#include "model.h"

#include <nanobind/stl/tuple.h>

#include <optional>
#include <tuple>

#include "api/model_options.h"
#include "graph/plan_text.h"
#include "graph/rules/inference_rules.h"
#include "layers/stored_tensor.h"
#include "models/load_model.h"
#include "runtime/model_runner.h"

namespace onecu {
namespace {

using Floats = nb::ndarray<float, nb::c_contig>;
using ConstFloats = nb::ndarray<const float, nb::c_contig>;

class BoundModel {
 public:
  BoundModel(const LoadedModel& model, const ModelMetadata& metadata, Precision precision, int card)
      : runner(model, metadata, Target::of(model.graph.device(), {precision}),
               point_inference_rules()),
        name(model.name),
        settings(model.settings),
        classifies(is_classifier(model, metadata)),
        gpu(card) {}

  void run(const std::optional<AnyArray>& points, const std::vector<int64_t>& sizes,
           const std::vector<ConstFloats>& inputs, const std::vector<Floats>& outs,
           uintptr_t stream, bool wait) const {
    const nb::gil_scoped_release unlocked;
    const GpuScope card(runner.info().device == Device::kCuda, gpu);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give their streams as integers.
    const StreamScope scope(reinterpret_cast<StreamHandle>(stream));
    const std::vector<Shape> rows = runner.input_rows();
    require(inputs.size() == rows.size() && (points || !inputs.empty()), "the model takes ",
            rows.size(), " inputs with a row for each sample, not ", inputs.size());
    require(outs.size() == runner.outputs().size(), "the model has ", runner.outputs().size(),
            " outputs, not ", outs.size());
    Inputs batch = points ? Inputs(clouds_of(*points, sizes))
                          : Inputs({}, static_cast<int64_t>(inputs[0].size()) / rows[0].elements());
    for (size_t i = 0; i < inputs.size(); ++i) {
      batch.per_sample.emplace_back(borrow(inputs[i], rows[i].inserted(0, batch.samples)));
    }
    std::vector<Tensor> outputs(outs.size());
    for (size_t i = 0; i < outs.size(); ++i)
      outputs[i] = borrow(outs[i], runner.output_shape(i, batch));
    runner.run(batch, outputs);
    if (wait) synchronize(outputs[0].device());
  }

  const ModelRunner runner;
  const std::string name;
  const std::map<std::string, std::string> settings;
  const bool classifies;
  const int gpu;

 private:
  template <class Array>
  Tensor borrow(const Array& array, const Shape& shape) const {
    require(static_cast<int64_t>(array.size()) == shape.elements(), "an array of ", array.size(),
            " values does not fit ", shape);
    return Tensor::borrow(const_cast<float*>(array.data()), shape,
                          memory_of(array.device_type(), array.device_id(), gpu));
  }

  Clouds clouds_of(const AnyArray& points, const std::vector<int64_t>& sizes) const {
    require(points.ndim() == 2 || points.ndim() == 3, "points must have two or three dimensions");
    if (points.dtype() == nb::dtype<double>()) {
      return runner.prepare(borrow_rows<double>(points, gpu), offsets_of(points, sizes));
    }
    require(points.dtype() == nb::dtype<float>(), "points must be float32 or float64");
    const Tensor rows = borrow_rows<float>(points, gpu);
    return points.ndim() == 3 ? runner.prepare(rows, static_cast<int64_t>(points.shape(0)))
                              : runner.prepare(rows, offsets_of(points, sizes));
  }
};

void load_bound_model(BoundModel* self, const NamedArrays& arrays, const ModelMetadata& metadata,
                      const std::string& origin, ModelOptions::Device device, bool fp32, int gpu,
                      bool log_probabilities) {
  ArrayWeights weights(arrays, origin);
  weights.remembered = metadata;
  const nb::gil_scoped_release unlocked;
  const GpuScope card(device != ModelOptions::Device::kCpu, gpu);
  LoadedModel model = load_model(weights, choose_device(device));
  if (log_probabilities) {
    model.graph = log_probabilities_of(model);
    model.outputs = {kLogProbabilities};
  }
  new (self) BoundModel(model, metadata, least_precision(fp32), gpu);
}

std::vector<std::vector<int64_t>> input_shapes(const BoundModel& model) {
  std::vector<std::vector<int64_t>> shapes;
  for (const Shape& row : model.runner.input_rows()) shapes.push_back(sizes_of(row));
  return shapes;
}

std::vector<std::tuple<std::string, bool, std::vector<int64_t>>> output_types(
    const BoundModel& model) {
  std::vector<std::tuple<std::string, bool, std::vector<int64_t>>> types;
  for (const ModelRunner::Output& output : model.runner.outputs()) {
    types.emplace_back(output.name, output.is_for_each_point(), sizes_of(output.shape_of_each()));
  }
  return types;
}

}  // namespace

void bind_model(nb::module_& module) {
  using namespace nb::literals;
  using Self = const BoundModel&;
  nb::class_<BoundModel>(module, "Model")
      .def("__init__", &load_bound_model, "tensors"_a, "metadata"_a, "origin"_a, "device"_a,
           "fp32"_a, "gpu"_a = 0, "log_probabilities"_a = false)
      .def("run", &BoundModel::run, "points"_a.noconvert().none(), "sizes"_a,
           "inputs"_a.noconvert(), "outs"_a.noconvert(), "stream"_a = 0, "wait"_a = false)
      .def("plan", [](Self self) { return to_text(self.runner.plan()); })
      .def_ro("name", &BoundModel::name)
      .def_ro("settings", &BoundModel::settings)
      .def_ro("is_classifier", &BoundModel::classifies)
      .def_ro("gpu", &BoundModel::gpu)
      .def_prop_ro("input_shapes", &input_shapes)
      .def_prop_ro("outputs", &output_types)
      .def_prop_ro("channels", [](Self self) { return self.runner.info().channels; })
      .def_prop_ro("device", [](Self self) { return to_string(self.runner.info().device); })
      .def_prop_ro("precision", [](Self self) { return to_string(self.runner.info().precision); });
}

}  // namespace onecu
