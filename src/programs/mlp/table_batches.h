// The batches of a table, in gpu-course's order: the first epoch takes the rows as they stand, and
// each later one shuffles the order before it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "core/scalar.h"
#include "programs/mlp/course_random.h"
#include "training/digest.h"
#include "training/mlp_training.h"

namespace onecu {

struct SplitSamples {
  Tensor inputs;
  Tensor targets;
  int64_t training_rows;  // The rest are for testing.
};

class TableBatches : public BatchSource {
 public:
  TableBatches(SplitSamples samples, int64_t batch, CourseRandom random, const Ranks& ranks)
      : samples_(std::move(samples)),
        batch_(batch),
        random_(random),
        ranks_(ranks),
        order_(samples_.training_rows) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  int64_t steps_per_epoch() const override { return ceil_div(samples_.training_rows, batch_); }
  int64_t batch_size() const override { return batch_; }

  TrainingBatch draw(int64_t step) override {
    const int64_t epoch = step / steps_per_epoch(), first = step % steps_per_epoch() * batch_;
    const int64_t rows = samples_.training_rows;
    if (epoch != uploaded_epoch_) {
      shuffle_up_to(epoch);
      uploaded_ = IndexTensor::from_vector(order_, {rows}, samples_.inputs.device());
      uploaded_epoch_ = epoch;
    }
    if (first + batch_ >= rows) shuffle_up_to(epoch + 1);  // While the device works.
    return share_of_rows(samples_.inputs, samples_.targets,
                         uploaded_.slice(first, std::min(batch_, rows - first)), RandomKey(step),
                         ranks_);
  }

  TrainingSettings settings() const override {
    MemoryWeights all;
    all.tensors["inputs"].values = samples_.inputs.to_vector();
    all.tensors["targets"].values = samples_.targets.to_vector();
    return {{"table", digest(all)},
            {"training rows", concat(samples_.training_rows)},
            {"batch", concat(batch_)}};
  }

 private:
  void shuffle_up_to(int64_t epoch) {
    for (; shuffled_epoch_ < epoch; ++shuffled_epoch_) random_.shuffle(order_);
  }

  SplitSamples samples_;
  int64_t batch_;
  CourseRandom random_;
  const Ranks& ranks_;
  std::vector<int32_t> order_;  // Of shuffled_epoch_.
  int64_t shuffled_epoch_ = 0;
  IndexTensor uploaded_;
  int64_t uploaded_epoch_ = -1;
};

}  // namespace onecu
