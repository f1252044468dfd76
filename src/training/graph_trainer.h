// The training loop of every network: a plan, a source of batches, a loss and an optimizer, with
// checkpoints, resuming and ranks. The same setup and back end give the same bits.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/checkpoint.h"
#include "training/schedule.h"
#include "training/training_step.h"

namespace onecu {

// Whatever a resumed run, or another rank, must share with this one. Each is a name and a text.
using TrainingSettings = std::map<std::string, std::string>;

// A batch must depend on its step's number alone, since a resumed run starts at any step.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  virtual int64_t steps_per_epoch() const = 0;
  // The most samples of one step, over all ranks. No rank's share is more than an equal part of it.
  virtual int64_t batch_size() const = 0;
  virtual int64_t samples_per_epoch() const { return steps_per_epoch() * batch_size(); }
  // Queues the drawing of this rank's share. It may use the buffers of the batch before.
  virtual TrainingBatch draw(int64_t step) = 0;
  // With a digest of the data. It is called at most once, and only if it is needed.
  virtual TrainingSettings settings() const = 0;
};

struct TrainingSetup {
  Graph graph;
  Target target;
  Rules rules;
  std::shared_ptr<const Criterion> criterion;
  std::shared_ptr<BatchSource> batches;
  OptimizerOptions optimizer;
  Schedule schedule;
  int64_t epochs;
  TrainingSettings settings;  // Besides those of the batches.
  Ranks* ranks = &Ranks::alone();
  // What a DivergenceError advises.
  std::string remedy = "lower --lr, or scale the data (--normalize)";
};

struct EpochMetrics {
  float rate;     // Of its last step.
  float seconds;  // Of training so far, without tests.
  float loss;  // This and the accuracy are those of its distorted samples, if the criterion gives a
               // loss.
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

class GraphTrainer {
 public:
  // Called after each step has been queued. Returning false stops the run.
  using Progress = std::function<bool()>;

  explicit GraphTrainer(TrainingSetup setup);
  virtual ~GraphTrainer();

  // Takes the steps that are left, and returns whether it got to the end. The host waits for the
  // device only between epochs.
  bool run(const Progress& progress = nullptr);

  int64_t steps_done() const { return optimizer_.steps(); }
  int64_t total_steps() const { return steps_per_epoch() * setup_.epochs; }
  int64_t steps_per_epoch() const { return setup_.batches->steps_per_epoch(); }
  const std::vector<EpochMetrics>& history() const { return history_; }
  // It holds the weights that are being trained.
  const Graph& graph() const { return setup_.graph; }
  const Plan& plan() const { return executor_.plan(); }
  Precision precision() const { return plan().precision(); }

  // These two wait for the device, and like run() raise a DivergenceError in place of a bad result.
  virtual MemoryWeights weights() const;
  Checkpoint checkpoint() const;

  // Throws, naming the difference, unless the checkpoint has this run's settings.
  void restore(const Checkpoint& checkpoint);

 protected:
  // Called on every rank after each epoch, off the clock, to fill in the test's columns.
  virtual void test(EpochMetrics& /*metrics*/) const {}

  const TrainingSetup& setup() const { return setup_; }

 private:
  using Clock = std::chrono::steady_clock;

  void step();
  void tally_step(int64_t step, const StepResult& result, const IndexTensor& labels);
  void end_epoch();
  double rate_factor(int64_t step) const;
  float seconds() const;
  std::vector<float> checked_losses() const;
  void require_finite(const MemoryWeights& state) const;
  std::vector<std::pair<std::string, Tensor>> state() const;
  const TrainingSettings& settings() const;

  TrainingSetup setup_;
  TrainingExecutor executor_;
  Optimizer optimizer_;
  mutable TrainingSettings settings_;  // Made on first use: it reads all the data.

  Tensor losses_;  // Of each step of this epoch, if the criterion gives a loss.
  Tensor hits_;    // This epoch's right answers for each place in a batch, if samples have classes.
  std::vector<EpochMetrics> history_;
  float banked_seconds_ = 0;
  Clock::time_point clock_started_;
  bool clock_runs_ = false;
};

}  // namespace onecu
