// Batches of examples that lie in memory, for a model with any inputs and targets.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "training/cloud_training.h"

namespace onecu {

// All of it is on the host. A class is a whole number that is stored as a float.
struct Examples {
  // None if the model takes no points. A point's row has at least three columns: first the model's
  // channels, and last its target if the model predicts for each point. So a target stays with its
  // point when the cloud is sampled.
  Clouds clouds;
  std::vector<Tensor> inputs;  // In the order of Graph::input's calls.
  Tensor targets;              // [samples, values], unless the points have them.
  int64_t count = 0;
};

// The batch in `inputs` and `targets`, for a graph whose loss reads "logp" or "prediction".
TrainingBatch batch_for(const Graph& graph, Inputs inputs, const Tensor& targets, RandomKey noise);

// Shuffled, sampled and distorted as CloudBatches does it, for one rank.
class ExampleBatches : public BatchSource {
 public:
  ExampleBatches(const Graph& graph, Examples examples, const Recipe& recipe);

  int64_t steps_per_epoch() const override { return examples_.count / batch_size_; }
  int64_t batch_size() const override { return batch_size_; }
  TrainingBatch draw(int64_t step) override;
  TrainingSettings settings() const override;

 private:
  IndexTensor shuffled_samples(int64_t step) const;

  Graph graph_;
  Examples examples_;  // Its inputs and targets have moved to the graph's device.
  Recipe recipe_;
  int64_t batch_size_;
  // Each cloud's label there is its own number, which says what else belongs in its batch.
  std::unique_ptr<CloudBatches> clouds_;
};

}  // namespace onecu
