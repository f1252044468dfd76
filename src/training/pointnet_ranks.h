// What ranks exchange in a step of PointNet. Each has an equal share of the batch, and its own
// BatchNorm statistics.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ranks.h"
#include "models/trainable_pointnet.h"

namespace onecu {

// Throws unless `batch` clouds divide into shares of two or more.
int64_t clouds_per_rank(const Ranks& ranks, int64_t batch);

class StepExchange {
 public:
  explicit StepExchange(Ranks& ranks) : ranks_(ranks) {}

  // Starts to sum the part of `all` from `first` on that no earlier call of this step has taken.
  void start_gradients(const Tensor& all, const float* first);
  // Sums the rest, and leaves the mean over the ranks in `all`.
  void finish_gradients(const Tensor& all);

  // As the op tally, for the joined batch: `hits` has a place for each of its clouds.
  void tally_all(const StepResult& result, const IndexTensor& labels, const Tensor& noted_loss,
                 const Tensor& hits);

 private:
  Ranks& ranks_;
  // Where each slot's part starts. They outlast a step, since a replayed one calls nothing here.
  std::vector<const float*> starts_;
};

}  // namespace onecu
