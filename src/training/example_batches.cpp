#include "training/example_batches.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/points/cat.h"
#include "ops/training/take_rows.h"
#include "ops/training/weighted_losses.h"
#include "training/digest.h"

namespace onecu {
namespace {

Tensor take_samples(const Tensor& all, const IndexTensor& samples) {
  const Tensor table = all.reshape({all.size(0), all.elements() / all.size(0)});
  return take_rows(table, samples).reshape(all.shape().resized(0, samples.elements()));
}

bool moves_points(const Augmentation& by) {
  return std::max({by.warp, by.stretch, by.rotation, by.scale, by.shift, by.jitter}) > 0;
}

}  // namespace

TrainingBatch batch_for(const Graph& graph, Inputs inputs, const Tensor& targets, RandomKey noise) {
  const bool classifies = graph.has_output("logp");
  const ValueType& type = graph[graph.output(classifies ? "logp" : "prediction")].type;
  const int64_t wanted =
      type.rows.count(inputs.clouds.rows(), inputs.samples) * (classifies ? 1 : type.width());
  require(targets.elements() == wanted, "a batch has ", targets.elements(),
          " target values, and the model needs ", wanted);
  return {std::move(inputs), classifies ? Targets{to_labels(targets), {}} : Targets{{}, targets},
          noise};
}

ExampleBatches::ExampleBatches(const Graph& graph, Examples examples, const Recipe& recipe)
    : graph_(graph),
      examples_(std::move(examples)),
      recipe_(recipe),
      batch_size_(std::min(recipe.batch, examples_.count)) {
  require(examples_.count >= 2, "training needs at least 2 clouds, for BatchNorm's variance");
  const auto to_device = [&](Tensor& rows) {
    require(rows.size(0) == examples_.count, "there are ", examples_.count, " samples, and ",
            rows.size(0), " rows of an input or of the targets");
    rows = rows.to(graph.device());
  };
  std::for_each(examples_.inputs.begin(), examples_.inputs.end(), to_device);
  if (examples_.targets.defined()) to_device(examples_.targets);
  if (graph.points_input() < 0) return;
  require(graph.channels() >= 3 || !moves_points(recipe.augmentation),
          "only points with x, y and z can be distorted");
  std::vector<int32_t> numbers(examples_.count);
  std::iota(numbers.begin(), numbers.end(), 0);
  clouds_ =
      std::make_unique<CloudBatches>(LabelledClouds{examples_.clouds, numbers}, examples_.count,
                                     recipe, graph.device(), Residence::kAuto, Ranks::alone());
}

IndexTensor ExampleBatches::shuffled_samples(int64_t step) const {
  const BatchChoice choice{key_for(SeedUse::kOrder, recipe_, step / steps_per_epoch()),
                           step % steps_per_epoch() * batch_size_, examples_.count};
  std::vector<int32_t> samples(batch_size_);
  for (int64_t slot = 0; slot < batch_size_; ++slot)
    samples[slot] = static_cast<int32_t>(choice.cloud(slot));
  return IndexTensor::from_vector(samples, {batch_size_}, graph_.device());
}

TrainingBatch ExampleBatches::draw(int64_t step) {
  Inputs inputs({}, batch_size_);
  IndexTensor samples;
  Tensor targets;
  if (clouds_) {
    const TrainingBatch drawn = clouds_->draw(step);
    samples = drawn.targets.labels;
    const Clouds& whole = drawn.inputs.clouds;
    const int64_t channels = graph_.channels();
    inputs.clouds = whole.channels() == channels
                        ? whole
                        : whole.with_points(take_columns(whole.points(), 0, channels));
    if (!examples_.targets.defined()) {
      const int64_t width = graph_.has_output("logp") ? 1 : graph_.output_width("prediction");
      targets = take_columns(whole.points(), whole.channels() - width, width);
    }
  } else {
    samples = shuffled_samples(step);
  }
  if (examples_.targets.defined()) targets = take_samples(examples_.targets, samples);
  for (const Tensor& input : examples_.inputs)
    inputs.per_sample.emplace_back(take_samples(input, samples));
  return batch_for(graph_, std::move(inputs), targets, key_for(SeedUse::kDropout, recipe_, step));
}

TrainingSettings ExampleBatches::settings() const {
  TrainingSettings settings = clouds_ ? clouds_->settings() : recipe_.settings();
  MemoryWeights rows;
  if (examples_.targets.defined()) rows.tensors["targets"].values = examples_.targets.to_vector();
  for (size_t i = 0; i < examples_.inputs.size(); ++i) {
    rows.tensors[concat("input ", i)].values = examples_.inputs[i].to_vector();
  }
  settings["inputs and targets"] = digest(rows);
  return settings;
}

}  // namespace onecu
