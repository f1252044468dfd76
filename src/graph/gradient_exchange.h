// The all-reduce of a training step. It goes in a few buckets, each of which is summed over the
// ranks beside the backward pass of the layers before it.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/ranks.h"

namespace onecu {

// Without a job, it does nothing.
class GradientExchange {
 public:
  // `gradients` is a ParameterSet's flat tensor.
  GradientExchange(Ranks& ranks, Tensor gradients)
      : ranks_(ranks), gradients_(std::move(gradients)), announced_(gradients_.elements()) {}

  // Says that the work queued so far completes the gradients from `first` on. Every step must make
  // the same calls, with a `first` that never rises; a replayed step repeats what they queued.
  void complete_from(int64_t first);
  // Sums the rest. Later work on the current stream sees the sums, or their means.
  void finish(bool mean);

 private:
  void start_bucket(size_t slot);

  Ranks& ranks_;
  Tensor gradients_;
  int64_t announced_;            // The lowest `first` of this step.
  std::vector<int64_t> starts_;  // Of each bucket, as the first step found them.
};

}  // namespace onecu
