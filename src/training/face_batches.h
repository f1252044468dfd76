// Shuffled and distorted batches of faces, from crops that stay on the device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "training/graph_trainer.h"

namespace onecu {

// Each use of the seed has its own key. Changing these would change every run's weights.
enum class FaceSeedUse { kWeights, kEpoch, kDropout, kStatistics };

inline RandomKey key_for(FaceSeedUse use, uint64_t seed) {
  return RandomKey(seed).fork(static_cast<uint64_t>(use));
}

// An epoch's faces are shared evenly among its batches, so that none is left out, and no batch is
// too small to normalise. A batch is shared among the ranks in the same way.
class FaceBatches : public BatchSource {
 public:
  // `crops` are [faces, side, side, channels], on the host. People are numbered from 0. A batch
  // has about `batch` faces, and shows the middle of each, without the `margin`.
  FaceBatches(const TensorOf<uint8_t>& crops, std::vector<int32_t> people, int64_t batch,
              int64_t margin, uint64_t seed, Device device, const Ranks& ranks);

  int64_t steps_per_epoch() const override { return batches_; }
  int64_t batch_size() const override;
  int64_t samples_per_epoch() const override { return crops_.size(0); }
  TrainingBatch draw(int64_t step) override;
  TrainingSettings settings() const override { return {{"training data", digest_}}; }

  // The whole of a batch, with the margin and no distortion.
  Tensor undistorted(int64_t number) const;

 private:
  struct Drawn {
    Operand pixels;
    IndexTensor people;
  };

  // The places in an epoch's order.
  Ranks::Share places_of(int64_t number) const;
  // `jitter` is 1 to distort, and 0 not to. `seen` is the side of the result.
  Drawn faces_at(RandomKey epoch, Ranks::Share places, float jitter, int64_t seen) const;

  std::vector<int32_t> people_;
  int64_t batches_;
  int64_t margin_;
  uint64_t seed_;
  const Ranks& ranks_;
  std::string digest_;
  TensorOf<uint8_t> crops_;
};

}  // namespace onecu
