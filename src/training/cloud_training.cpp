#include "training/cloud_training.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "training/classifier_loss.h"
#include "training/digest.h"

namespace onecu {
namespace {

int64_t clouds_per_rank(const Ranks& ranks, int64_t batch) {
  require(ranks.count() == 1 || (batch % ranks.count() == 0 && batch >= 2 * ranks.count()),
          "a batch of ", batch, " clouds does not give ", ranks.count(),
          " ranks equal shares of two or more; change --batch");
  return batch / ranks.count();
}

// Two mistakes after which training would run, and learn nothing.
void require_trainable_classifier(const Graph& graph) {
  const Node& output = graph[graph.output("logp")];
  require(output.op && output.op->kind() != std::string("linear"),
          "the output logp holds raw scores; apply log_softmax");
  ParameterList list;
  graph.list_parameters(list);
  const auto is_drawn = [](const ParameterList::Item& item) {
    if (item.shape.rank() < 2) return false;
    const std::vector<float> values = item.value->to_vector();
    return std::any_of(values.begin(), values.end(), [](float value) { return value != 0; });
  };
  require(std::any_of(list.items.begin(), list.items.end(), is_drawn),
          "every weight is zero; call draw_parameters on a new network");
}

}  // namespace

CloudBatches::CloudBatches(LabelledClouds data, int64_t classes, const Recipe& recipe,
                           Device device, Residence residence, const Ranks& ranks)
    : data_(std::move(data)),
      recipe_(recipe),
      ranks_(ranks),
      batch_size_(std::min(recipe.batch, data_.clouds.count())),
      set_(data_, classes, clouds_per_rank(ranks, batch_size_), device, residence) {}

TrainingBatch CloudBatches::draw(int64_t step) {
  const int64_t epoch = step / steps_per_epoch();
  // A step's shares follow each other, as the batches of a single process do.
  const auto share_of = [&](int64_t batch) { return batch * ranks_.count() + ranks_.rank(); };
  set_.draw(key_for(SeedUse::kOrder, recipe_, epoch), share_of(step % steps_per_epoch()),
            recipe_.points_in(epoch), recipe_.augmentation_in(epoch),
            key_for(SeedUse::kBatch, recipe_, share_of(step)));
  return {set_.batch(), {set_.labels(), {}}, key_for(SeedUse::kDropout, recipe_, share_of(step))};
}

TrainingSettings CloudBatches::settings() const {
  TrainingSettings settings = recipe_.settings();
  settings["training data"] = digest(data_.clouds, data_.labels);
  return settings;
}

TrainingSetup cloud_training(const Graph& graph, LabelledClouds data, const Recipe& recipe,
                             const Target& target, const Rules& rules, Residence residence,
                             Ranks& ranks) {
  recipe.check();
  require(graph.points_input() >= 0 && data.clouds.count() > 0,
          "training needs clouds, and a model that takes them");
  const int64_t channels = graph.channels();
  require(channels == data.clouds.channels(), "model needs ", channels, " channels, data has ",
          data.clouds.channels());
  require_trainable_classifier(graph);
  const int64_t classes = graph.output_width("logp");
  return {graph,
          target,
          rules,
          std::make_shared<ClassifierLoss>(graph, recipe.label_smoothing, recipe.regulariser),
          std::make_shared<CloudBatches>(std::move(data), classes, recipe, graph.device(),
                                         residence, ranks),
          recipe.optimizer,
          recipe.schedule,
          recipe.epochs,
          {},
          &ranks};
}

}  // namespace onecu
