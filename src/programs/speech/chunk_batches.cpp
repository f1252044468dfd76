#include "programs/speech/chunk_batches.h"

#include <algorithm>
#include <utility>

#include "core/scalar.h"
#include "training/digest.h"

namespace onecu {

ChunkBatches::ChunkBatches(const Corpus& corpus, const std::vector<ChunkPlan>& chunks,
                           const BpTraining& training, Rand48 random, Device device,
                           const Ranks& ranks, OnChunk on_chunk)
    : corpus_(corpus),
      chunks_(chunks),
      training_(training),
      random_(random),
      device_(device),
      ranks_(ranks),
      on_chunk_(std::move(on_chunk)),
      order_(random_.permutation(static_cast<int64_t>(chunks.size()))) {
  for (const ChunkPlan& plan : chunks) steps_ += count_samples(plan) / training.bunch_size;
}

TrainingBatch ChunkBatches::draw(int64_t step) {
  const int64_t bunch = training_.bunch_size;
  // A resumed run draws the orders of the chunks that it passes over, but does not read them.
  while (step >= end_step_) {
    const ChunkPlan& plan = start_next_chunk();
    const std::vector<int64_t> places = random_.permutation(count_samples(plan));
    first_step_ = std::exchange(end_step_, end_step_ + count_samples(plan) / bunch);
    chunk_ = {};
    slab_ = {};
    if (step < end_step_) chunk_ = corpus_.load(plan, places, device_);
  }
  const int64_t first = (step - first_step_) * bunch;
  if (!slab_.defined() || first + bunch > slab_first_ + slab_.size(0)) {
    slab_ = {};
    slab_first_ = first;
    slab_ = chunk_.inputs(first, std::min(round_up(kSlabSamples, bunch), chunk_.size() - first));
  }
  return share_of_rows(slab_.slice(first - slab_first_, bunch), chunk_.targets.slice(first, bunch),
                       {}, training_.noise_of(step), ranks_);
}

TrainingSettings ChunkBatches::settings() const {
  const Pfile& file = corpus_.features();
  // Reading the whole corpus would take as long as a small epoch. Its two ends, once normalised,
  // tell other audio, other targets and another norm file apart.
  const Chunk ends =
      corpus_.load({chunks_.front().front(), chunks_.back().back()}, {}, Device::kCpu);
  MemoryWeights sample;
  sample.tensors["frames"].values = ends.frames.to_vector();
  sample.tensors["targets"].values = ends.targets.to_vector();
  return {{"corpus",
           concat(file.sentences(), " sentences of ", file.frames(), " frames, ", digest(sample))}};
}

void ChunkBatches::report_rest() {
  while (started_ < order_.size()) start_next_chunk();
}

const ChunkPlan& ChunkBatches::start_next_chunk() {
  const ChunkPlan& plan = chunks_[order_[started_++]];
  on_chunk_(static_cast<int64_t>(started_), count_samples(plan));
  return plan;
}

}  // namespace onecu
