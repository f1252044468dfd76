// The bunches of one epoch, in BPtrain's order: the chunks are shuffled, and then each one's
// samples.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "programs/speech/corpus.h"
#include "programs/speech/rand48.h"
#include "training/bp_training.h"

namespace onecu {

// Windows are made for about so many samples at a time.
constexpr int64_t kSlabSamples = 4096;

class ChunkBatches : public BatchSource {
 public:
  // Told each chunk's number, from 1, and its count of samples.
  using OnChunk = std::function<void(int64_t number, int64_t samples)>;

  ChunkBatches(const Corpus& corpus, const std::vector<ChunkPlan>& chunks,
               const BpTraining& training, Rand48 random, Device device, const Ranks& ranks,
               OnChunk on_chunk);

  int64_t steps_per_epoch() const override { return steps_; }
  int64_t batch_size() const override { return training_.bunch_size; }
  TrainingBatch draw(int64_t step) override;
  TrainingSettings settings() const override;

  // Reports the chunks after the last step, which are too small to hold a bunch.
  void report_rest();

 private:
  const ChunkPlan& start_next_chunk();

  const Corpus& corpus_;
  const std::vector<ChunkPlan>& chunks_;
  BpTraining training_;
  Rand48 random_;
  Device device_;
  const Ranks& ranks_;
  OnChunk on_chunk_;
  std::vector<int64_t> order_;
  int64_t steps_ = 0;

  size_t started_ = 0;                     // How many chunks.
  int64_t first_step_ = 0, end_step_ = 0;  // Of the latest.
  Chunk chunk_{};
  int64_t slab_first_ = 0;
  Tensor slab_;  // The windows of the chunk's samples from slab_first_ on.
};

}  // namespace onecu
