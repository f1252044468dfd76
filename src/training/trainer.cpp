#include "training/trainer.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/trace.h"
#include "graph/rules/fold_dense.h"
#include "graph/rules/half_linear.h"
#include "graph/rules/head.h"
#include "graph/rules/point_mlp_max.h"
#include "graph/rules/training_rules.h"
#include "models/stored_pointnet.h"
#include "training/digest.h"

namespace onecu {
namespace {

int64_t count_classes(const std::vector<int32_t>& labels, int64_t least) {
  require(labels.size() >= 2, "training needs at least 2 clouds, for BatchNorm's variance");
  const int64_t highest =
      std::max<int64_t>(*std::max_element(labels.begin(), labels.end()), least - 1);
  require(highest != 0, "every label is 0; training needs at least 2 classes");
  return std::max<int64_t>(2, std::min(highest + 1, kMaxTrainedClasses));
}

MemoryWeights starting_weights(const LabelledClouds& data, const Recipe& recipe,
                               int64_t least_classes, const Weights* initial) {
  recipe.check();
  const int64_t classes = count_classes(data.labels, least_classes);
  const RandomKey key = key_for(SeedUse::kWeights, recipe);
  return initial != nullptr ? fitted_to_classes(*initial, classes, key)
                            : fresh_pointnet(data.clouds.channels(), classes, key);
}

// Just those that a PointNet needs, so that the course's training file holds no others.
Rules pointnet_test_rules() {
  return {point_mlp_max_rule, half_linear_rule, head_rule, fold_dense_rule};
}

TrainingSetup pointnet_training(const MemoryWeights& start, LabelledClouds data,
                                const Recipe& recipe, const TrainerOptions& options) {
  TrainingSetup setup = cloud_training(
      load_pointnet(start, options.device, recipe.dropout), std::move(data), recipe,
      Target::of(options.device, {options.precision, PointKernel::kAuto, options.pruning}),
      options.fused ? pointnet_training_rules() : Rules(), options.residence, *options.ranks);
  setup.settings["starting weights"] = digest(start);
  return setup;
}

}  // namespace

Trainer::Trainer(LabelledClouds data, const Recipe& recipe, const TrainerOptions& options,
                 const Weights* initial)
    : Trainer(starting_weights(data, recipe, options.classes, initial), data, recipe, options) {}

Trainer::Trainer(MemoryWeights start, LabelledClouds& data, const Recipe& recipe,
                 const TrainerOptions& options)
    : GraphTrainer(pointnet_training(start, std::move(data), recipe, options)),
      start_(std::move(start)) {}

void Trainer::test_on(LabelledClouds data) {
  const int64_t channels = graph().channels();
  require(data.clouds.channels() == channels, "the training set has ", channels,
          " channels, the test set has ", data.clouds.channels());
  survey_clouds(data, classes());
  test_data_ = std::move(data);
}

void Trainer::test(EpochMetrics& metrics) const {
  if (test_data_.labels.empty() || !setup().ranks->is_first()) return;
  const TraceRange range("test");
  Classifier classifier(
      std::make_shared<Network>(graph(), "logp", setup().target, pointnet_test_rules()));
  Tensor logp;
  try {
    logp = classifier.predict(test_data_.clouds);
  } catch (const CloudError&) {
    return;  // An overflow, as running statistics that are still far off can cause.
  }
  double loss = 0;
  double right = 0;
  const float* row = logp.data();
  for (const int32_t label : test_data_.labels) {
    loss -= row[label];
    right += predicted_class(row, classes()) == label ? 1 : 0;
    row += classes();
  }
  metrics.test_loss = static_cast<float>(loss / logp.size(0));
  metrics.test_accuracy = static_cast<float>(right / logp.size(0));
}

}  // namespace onecu
