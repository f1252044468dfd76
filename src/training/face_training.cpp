#include "training/face_training.h"

#include <algorithm>
#include <cmath>

#include "graph/rules/image_rules.h"
#include "ops/random.h"
#include "training/classifier_loss.h"
#include "training/update_batch_norm.h"

namespace onecu {
namespace {

constexpr double kFaceWeightDecay = 0.05;
constexpr double kFaceWarmUp = 0.1;
constexpr float kFaceLabelSmoothing = 0.1F;

// As draw_parameters, but the biases stay zero, and filters and matrices are numbered apart.
void draw_face_weights(const Graph& graph, RandomKey key) {
  ParameterList list;
  graph.list_parameters(list);
  uint64_t filters = 0, matrices = 0;
  for (const ParameterList::Item& item : list.items) {
    const int rank = item.shape.rank();
    if (rank < 2) continue;
    const RandomKey own = rank == 4 ? key.fork(0).fork(filters++) : key.fork(1).fork(matrices++);
    const float bound = 1 / std::sqrt(static_cast<float>(item.shape.product(1, rank)));
    item.value->copy_from(uniform(item.shape, bound, own, Device::kCpu));
  }
}

}  // namespace

FaceTraining::FaceTraining(const TensorOf<uint8_t>& crops, const std::vector<int32_t>& people,
                           const FaceRecipe& recipe, Device device, Ranks& ranks)
    : recipe_(recipe),
      device_(device),
      ranks_(ranks),
      batches_(std::make_shared<FaceBatches>(
          crops, people, recipe.batch, recipe.architecture.margin, recipe.seed, device, ranks)),
      people_(*std::max_element(people.begin(), people.end()) + 1) {}

TrainingSetup FaceTraining::setup() const {
  FaceArchitecture seen = recipe_.architecture;
  seen.crop -= 2 * seen.margin;
  seen.margin = 0;
  const Graph graph = viplfacenet(Scope(), seen, people_, device_);
  draw_face_weights(graph, key_for(FaceSeedUse::kWeights, recipe_.seed));
  OptimizerOptions optimizer(OptimizerKind::kAdamW);
  optimizer.rate = recipe_.rate;
  optimizer.weight_decay = kFaceWeightDecay;
  Schedule schedule;
  schedule.warm_up = kFaceWarmUp;
  return {graph,
          Target::of(device_, {Precision::kFp32}),
          image_training_rules(),
          std::make_shared<ClassifierLoss>(graph, kFaceLabelSmoothing),
          batches_,
          optimizer,
          schedule,
          recipe_.epochs,
          {{"epochs", concat(recipe_.epochs)},
           {"batch", concat(recipe_.batch)},
           {"seed", concat(recipe_.seed)},
           {"rate", concat(recipe_.rate)}},
          &ranks_,
          "try another --seed, or a larger --batch"};
}

Graph FaceTraining::finish(const Weights& trained) const {
  Graph graph = viplfacenet(Scope(trained), recipe_.architecture, people_, device_);
  update_batch_norm(graph, "features", batches_->steps_per_epoch(),
                    [&](int64_t number) { return batches_->undistorted(number); });
  return graph;
}

}  // namespace onecu
