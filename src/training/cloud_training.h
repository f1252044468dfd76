// Training any classifier of clouds by a Recipe.
#pragma once

#include <cstdint>

#include "training/graph_trainer.h"
#include "training/recipe.h"
#include "training/training_set.h"

namespace onecu {

// Each use of a recipe's seed has its own key. Changing these would change every run's weights.
enum class SeedUse { kWeights, kOrder, kBatch, kDropout };

inline RandomKey key_for(SeedUse use, const Recipe& recipe, int64_t index = 0) {
  return RandomKey(recipe.seed).fork(static_cast<uint64_t>(use)).fork(index);
}

// Shuffled, sampled and distorted batches. Each epoch leaves out the clouds, different ones each
// time, that do not fill a last batch. Each rank has an equal share of a batch.
class CloudBatches : public BatchSource {
 public:
  // A bad cloud raises a CloudError. The points must not change while this object lives.
  CloudBatches(LabelledClouds data, int64_t classes, const Recipe& recipe, Device device,
               Residence residence, const Ranks& ranks);

  int64_t steps_per_epoch() const override { return set_.count() / batch_size_; }
  int64_t batch_size() const override { return batch_size_; }
  TrainingBatch draw(int64_t step) override;
  TrainingSettings settings() const override;

  bool streams() const { return set_.streams(); }

 private:
  LabelledClouds data_;
  Recipe recipe_;
  const Ranks& ranks_;
  int64_t batch_size_;
  TrainingSet set_;
};

// For a graph with the output "logp", and perhaps a "feature_transform" to keep near a rotation.
TrainingSetup cloud_training(const Graph& graph, LabelledClouds data, const Recipe& recipe,
                             const Target& target, const Rules& rules,
                             Residence residence = Residence::kAuto, Ranks& ranks = Ranks::alone());

}  // namespace onecu
