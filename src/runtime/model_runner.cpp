#include "runtime/model_runner.h"

#include <algorithm>

#include "core/scalar.h"
#include "core/side_stream.h"
#include "ops/points/normalize.h"

namespace onecu {
namespace {

// A layout is never dropped, since a queued kernel or a CUDA graph may still read it.
constexpr size_t kMostKeptLayouts = 32;
// Of a batch that is copied to the GPU, and of the per-point outputs of any batch.
constexpr int64_t kMostBatchValues = int64_t{32} << 20;

std::vector<ModelRunner::Output> outputs_of(const LoadedModel& model) {
  std::vector<ModelRunner::Output> outputs;
  outputs.reserve(model.outputs.size());
  for (const std::string& name : model.outputs) {
    outputs.push_back({name, model.graph[model.graph.output(name)].type});
  }
  return outputs;
}

bool has_points(const Inputs& inputs) { return inputs.clouds.points().rank() == 2; }

// How many rows of a value come before those of `sample`.
int64_t rows_before(const RowSpace& rows, const Inputs& inputs, int64_t sample) {
  return rows.count(has_points(inputs) ? inputs.clouds.begin(sample) : 0, sample);
}

Inputs samples_on(Device device, const Inputs& inputs, int64_t first, int64_t count) {
  Inputs part({}, count);
  if (has_points(inputs)) part.clouds = inputs.clouds.slice(first, count).to(device);
  for (const Operand& input : inputs.per_sample) {
    part.per_sample.emplace_back(input.plain().slice(first, count).to(device));
  }
  return part;
}

// The first row of a host tensor with a value that `is_bad`, or -1.
template <class Test>
int64_t first_bad_row(const Tensor& values, const Test& is_bad) {
  const float* end = values.data() + values.elements();
  const float* bad = std::find_if(static_cast<const float*>(values.data()), end, is_bad);
  return bad == end ? -1 : (bad - values.data()) / (values.elements() / values.size(0));
}

}  // namespace

ModelRunner::ModelRunner(const LoadedModel& model, const ModelMetadata& metadata,
                         const Target& target, const Rules& rules)
    : network_(std::make_shared<Network>(
          Plan(model.graph, model.outputs, Mode::kInference, target, rules), metadata)),
      outputs_(outputs_of(model)),
      is_cloud_function_(network_->gives_a_vector_for_each_cloud() && outputs_.size() == 1),
      classifier_(network_) {
  synchronize(info().device);  // Calls may come on any stream.
}

std::vector<Shape> ModelRunner::input_rows() const {
  std::vector<Shape> rows;
  for (const int value : plan().graph.sample_inputs()) rows.push_back(plan().graph[value].type.row);
  return rows;
}

Shape ModelRunner::output_shape(size_t index, const Inputs& inputs) const {
  const ValueType& type = outputs_[index].type;
  return type.shape(type.rows.count(inputs.clouds.rows(), inputs.samples));
}

Clouds ModelRunner::checked(const Tensor& points, const std::vector<int64_t>& offsets) const {
  require(info().channels > 0, "the model takes no points");
  require(points.device() == Device::kCpu || info().device == Device::kCuda,
          "the clouds are on the GPU and the model is on the CPU");
  Clouds clouds(points, offsets);
  require_usable_sizes(clouds, info());
  return clouds;
}

template <class Real>
Clouds ModelRunner::normalized(const TensorOf<Real>& points,
                               const std::vector<int64_t>& offsets) const {
  Clouds clouds = checked(Tensor(points.shape(), points.device()), offsets);
  normalize_into(clouds, points);
  return clouds;
}

Clouds ModelRunner::prepare(const Tensor& points, const std::vector<int64_t>& offsets) const {
  return info().metadata.normalize ? normalized(points, offsets) : checked(points, offsets);
}

Clouds ModelRunner::prepare(const TensorOf<double>& points,
                            const std::vector<int64_t>& offsets) const {
  require(info().metadata.normalize,
          "float64 points are taken only by a model that normalises them");
  return normalized(points, offsets);
}

Clouds ModelRunner::prepare(const Tensor& points, int64_t count) const {
  const auto prepared = [&] {
    std::vector<int64_t> offsets(count + 1);
    for (int64_t cloud = 1; cloud <= count; ++cloud)
      offsets[cloud] = points.size(0) / count * cloud;
    return prepare(points, offsets);
  };
  if (points.device() == Device::kCpu || info().metadata.normalize ||
      points.size(1) != info().channels)
    return prepared();
  const std::lock_guard<std::mutex> lock(layouts_mutex_);
  const auto kept = layouts_.find({count, points.size(0)});
  if (kept != layouts_.end()) return kept->second.with_points(points);
  Clouds clouds = prepared();
  if (layouts_.size() < kMostKeptLayouts && current_stream_key().capture == 0) {
    synchronize(Device::kCuda);  // Other streams may read the offsets from now on.
    layouts_[{count, points.size(0)}] =
        clouds.with_points(Tensor::borrow(nullptr, points.shape(), Memory::kCuda));
  }
  return clouds;
}

void ModelRunner::require_fit(const Inputs& inputs, const std::vector<Tensor>& outputs) const {
  require(has_points(inputs) == (info().channels > 0), "the model takes ",
          has_points(inputs) ? "no points" : "clouds");
  require(outputs.size() == outputs_.size(), "the model has ", outputs_.size(), " outputs, not ",
          outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    require(outputs[i].shape() == output_shape(i, inputs), "the output ", outputs_[i].name,
            " has shape ", output_shape(i, inputs), ", not ", outputs[i].shape());
    require_same_device("output", outputs[0], outputs[i]);
  }
  require(outputs[0].device() == Device::kCpu || info().device == Device::kCuda,
          "the inputs are on the GPU and the model is on the CPU");
  if (has_points(inputs)) require_same_device("input", inputs.clouds, outputs[0]);
  const std::vector<Shape> rows = input_rows();
  require(inputs.per_sample.size() == rows.size(), "the model takes ", rows.size(),
          has_points(inputs) ? " inputs besides the points, not " : " inputs, not ",
          inputs.per_sample.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const Tensor input = inputs.per_sample[i].plain();
    require(input.shape() == rows[i].inserted(0, inputs.samples), "the model takes an input of ",
            rows[i].inserted(0, inputs.samples), ", not ", input.shape());
    require_same_device("input", input, outputs[0]);
  }
}

void ModelRunner::run(const Inputs& inputs, const std::vector<Tensor>& outputs) const {
  require_fit(inputs, outputs);
  if (inputs.samples == 0) return;
  if (outputs[0].device() == Device::kCuda) {
    if (current_stream_key().capture == 0 || recording_a_graph())
      return run_batches(inputs, outputs);
    // In the caller's CUDA graph, as in one of ours, a launch overlaps the kernel before it.
    const SideBranch recording(current_stream());
    return run_batches(inputs, outputs);
  }
  if (info().device == Device::kCuda) require_no_capture("takes clouds from the host");
  if (!is_cloud_function_) {
    run_batches(inputs, outputs);
    synchronize(info().device);
    require_no_nan(inputs, outputs);
  } else if (info().device == Device::kCpu) {
    // The CPU keeps nothing between calls, so it takes no lock that a child of fork could inherit.
    outputs[0].copy_from(Classifier(network_).predict(inputs.clouds));
  } else {
    const std::lock_guard<std::mutex> lock(mutex_);
    outputs[0].copy_from(classifier_.predict(inputs.clouds));
  }
}

std::vector<Tensor> ModelRunner::run(const Clouds& clouds) const {
  const Inputs inputs(clouds);
  std::vector<Tensor> outputs(outputs_.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = Tensor(output_shape(i, inputs), clouds.device());
  run(inputs, outputs);
  return outputs;
}

void ModelRunner::run_batches(const Inputs& inputs, const std::vector<Tensor>& outputs) const {
  const Executor& executor = network_->executor();
  const bool in_place = outputs[0].device() == info().device;
  int64_t values_per_point = in_place ? 0 : info().channels;
  for (const Output& output : outputs_)
    values_per_point += output.type.rows.count(output.type.width(), 0);
  const int64_t most_rows =
      values_per_point > 0 ? kMostBatchValues / values_per_point : inputs.clouds.rows();

  for (int64_t first = 0, count = 0; first < inputs.samples; first += count) {
    count = std::min(clouds_within_budget(info()), inputs.samples - first);
    if (has_points(inputs)) count = clouds_that_fit(inputs.clouds, first, count, most_rows);
    const Inputs batch = samples_on(info().device, inputs, first, count);
    const auto place_of = [&](size_t i) {
      const int64_t row = rows_before(outputs_[i].type.rows, inputs, first);
      return outputs[i].slice(row, output_shape(i, batch)[0]);
    };
    if (in_place && outputs.size() == 1) {
      executor.run_into(batch, place_of(0));
      continue;
    }
    const std::vector<Tensor> results = executor.run(batch);
    for (size_t i = 0; i < results.size(); ++i) place_of(i).copy_from_async(results[i]);
  }
}

// An infinity may be a model's own answer, as the logarithm of zero is.
void ModelRunner::require_no_nan(const Inputs& inputs, const std::vector<Tensor>& outputs) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int64_t row = first_bad_row(outputs[i], is_nan);
    if (row < 0) continue;
    for (const Operand& input : inputs.per_sample) {
      const int64_t sample = first_bad_row(input.plain(), [](float x) { return !is_finite(x); });
      require(sample < 0, "sample ", sample, " has a NaN or infinite input");
    }
    if (has_points(inputs)) require_finite_points(inputs.clouds);
    const RowSpace rows = outputs_[i].type.rows;
    const char* cause = info().precision == Precision::kFp16
                            ? "gives NaN, as an overflow of fp16 does; use --precision fp32, or "
                              "scale it as the training data was"
                            : "gives NaN; scale it as the training data was";
    require(has_points(inputs), "sample ", row / rows.each, " ", cause);
    throw CloudError(rows.unit == RowSpace::kPoints ? inputs.clouds.owner_of_row(row / rows.each)
                                                    : row / rows.each,
                     cause);
  }
}

}  // namespace onecu
