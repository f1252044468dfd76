// Trains PointNet on clouds in memory. The same data, recipe, start and back end give the same
// bits.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/checkpoint.h"
#include "models/trainable_pointnet.h"
#include "training/pointnet_ranks.h"
#include "training/recipe.h"
#include "training/training_set.h"

namespace onecu {

constexpr int64_t kMaxTrainedClasses = 16384;

struct TrainerOptions {
  Device device = Device::kCpu;
  bool fused = true;
  Precision precision = Precision::kFp16;  // The least that is accepted.
  Residence residence = Residence::kAuto;
  Ranks* ranks =
      &Ranks::alone();  // They share each batch; the first one alone scores the test set.
};

struct EpochMetrics {
  float rate;     // Of its last step.
  float seconds;  // Of training so far, without tests.
  float loss;     // This and the accuracy are those of its distorted samples.
  float accuracy;
  float test_loss = NAN;  // On all points; NaN without a test set.
  float test_accuracy = NAN;
};

// In the order of metrics.csv and of a checkpoint's history.
constexpr float EpochMetrics::*kEpochColumns[] = {
    &EpochMetrics::rate,     &EpochMetrics::seconds,   &EpochMetrics::loss,
    &EpochMetrics::accuracy, &EpochMetrics::test_loss, &EpochMetrics::test_accuracy};

// A loss or a weight is no longer finite.
class DivergenceError : public Error {
 public:
  using Error::Error;
};

class Trainer {
 public:
  // Called after each step has been queued. Returning false stops the run.
  using Progress = std::function<bool()>;

  // The classes are 0 to the highest label. Without `initial` weights, the course's PointNet starts
  // fresh; with them, only a last layer of another class count does. A bad cloud raises a
  // CloudError. The points must not change while the trainer lives.
  Trainer(LabelledClouds data, const Recipe& recipe, const TrainerOptions& options,
          const Weights* initial = nullptr);
  ~Trainer();

  // Scores these clouds after each epoch, which changes no weight.
  void test_on(LabelledClouds data);

  // Takes the steps that are left, and returns whether it got to the end. The host waits for the
  // device only between epochs.
  bool run(const Progress& progress = nullptr);

  int64_t steps_done() const { return optimizer_.steps(); }
  int64_t total_steps() const { return steps_per_epoch() * recipe_.epochs; }
  // Each epoch leaves out the clouds, different ones each time, that do not fill a last batch.
  int64_t steps_per_epoch() const { return losses_.elements(); }
  const std::vector<EpochMetrics>& history() const { return history_; }
  int64_t classes() const { return classes_; }
  Precision precision() const { return model_.precision(); }
  bool streams() const { return set_.streams(); }

  // These two wait for the device, and like run() raise a DivergenceError in place of a bad result.
  MemoryWeights weights() const;
  Checkpoint checkpoint() const;

  // Throws, naming the difference, unless the checkpoint is of this data, recipe and start.
  void restore(const Checkpoint& checkpoint);

 private:
  using Clock = std::chrono::steady_clock;

  Trainer(MemoryWeights start, LabelledClouds& data, const Recipe& recipe,
          const TrainerOptions& options);

  GradientOptions gradient_options();
  void step();
  void end_epoch();
  void test(EpochMetrics& metrics) const;
  double rate_factor(int64_t step) const;
  float seconds() const;
  std::vector<float> checked_losses() const;
  void require_finite(const MemoryWeights& state) const;
  std::vector<std::pair<std::string, Tensor>> state() const;
  const std::map<std::string, std::string>& settings() const;

  Recipe recipe_;
  TrainerOptions options_;
  LabelledClouds data_;
  LabelledClouds test_data_;
  int64_t classes_;
  TrainingSet set_;
  TrainablePointNet model_;
  Optimizer optimizer_;
  StepExchange exchange_{*options_.ranks};
  MemoryWeights start_;
  mutable std::map<std::string, std::string> settings_;  // Made on first use: it reads all points.

  Tensor losses_;  // Of each step of this epoch.
  Tensor hits_;    // This epoch's right answers, for each place in a batch.
  std::vector<EpochMetrics> history_;
  float banked_seconds_ = 0;
  Clock::time_point clock_started_;
  bool clock_runs_ = false;
};

}  // namespace onecu
