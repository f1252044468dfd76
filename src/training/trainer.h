// Trains PointNet on clouds in memory. It sets up a GraphTrainer, which has the loop, the history
// and the checkpoints.
#pragma once

#include <cstdint>

#include "runtime/classifier.h"
#include "training/cloud_training.h"
#include "training/fine_tuning.h"

namespace onecu {

constexpr int64_t kMaxTrainedClasses = 16384;

struct TrainerOptions {
  Device device = Device::kCpu;
  bool fused = true;
  Precision precision = Precision::kFp16;  // The least that is accepted.
  Residence residence = Residence::kAuto;
  // They share each batch; the first one alone scores the test set.
  Ranks* ranks = &Ranks::alone();
  int64_t classes = 0;  // The model gets at least so many, whatever the labels.
  Pruning pruning = Pruning::kWhereItPays;
};

class Trainer : public GraphTrainer {
 public:
  // The classes are 0 to the highest label. Without `initial` weights, the course's PointNet starts
  // fresh; with them, only a last layer of another class count does. A bad cloud raises a
  // CloudError. The points must not change while the trainer lives.
  Trainer(LabelledClouds data, const Recipe& recipe, const TrainerOptions& options,
          const Weights* initial = nullptr);

  // Scores these clouds after each epoch, which changes no weight.
  void test_on(LabelledClouds data);

  int64_t classes() const { return graph().output_width("logp"); }
  bool streams() const { return static_cast<const CloudBatches&>(*setup().batches).streams(); }

  // Under the names that the initial weights have.
  MemoryWeights weights() const override { return named_as(start_, GraphTrainer::weights()); }

 private:
  Trainer(MemoryWeights start, LabelledClouds& data, const Recipe& recipe,
          const TrainerOptions& options);

  void test(EpochMetrics& metrics) const override;

  MemoryWeights start_;
  LabelledClouds test_data_;
};

}  // namespace onecu
