// Samples from a pair of pfiles. One is a window of normalised frames and its sentence's noise
// estimate, with one frame of targets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "programs/speech/norm_file.h"
#include "programs/speech/pfile.h"

namespace onecu {

constexpr int64_t kNoiseFrames = 6;

// The mean of the first kNoiseFrames of `count` frames, or of all if they are fewer.
std::vector<float> noise_estimate(const float* frames, int64_t count, int64_t width);

struct SentenceRange {
  int64_t first;
  int64_t last;  // Included.
};

// Consecutive samples of one sentence.
struct SampleRun {
  int64_t sentence;
  int64_t first;
  int64_t count;
};
using ChunkPlan = std::vector<SampleRun>;

int64_t count_samples(const ChunkPlan& plan);

// A chunk on the device. Each frame is there once; windows are made as they are asked for.
struct Chunk {
  int64_t context;
  Tensor frames;
  Tensor noises;
  IndexTensor starts;
  IndexTensor noise_rows;
  Tensor targets;  // A row for each sample.

  int64_t size() const { return targets.size(0); }
  Tensor inputs(int64_t first, int64_t count) const;
};

class Corpus {
 public:
  // Throws unless both files have the same sentences.
  Corpus(Pfile features, Pfile targets, FeatureNorm norm, int64_t context, int64_t target_offset);

  const Pfile& features() const { return features_; }
  const Pfile& targets() const { return targets_; }

  // The range's samples in file order, `chunk_samples` to a chunk.
  std::vector<ChunkPlan> plan(SentenceRange range, int64_t chunk_samples) const;
  // Sample k goes to row places[k]; with no places, to row k.
  Chunk load(const ChunkPlan& plan, const std::vector<int64_t>& places, Device device) const;

 private:
  int64_t frames_of(int64_t sentence) const;
  void read_normalised(int64_t sentence, int64_t first, int64_t count, float* frames) const;

  Pfile features_;
  Pfile targets_;
  FeatureNorm norm_;
  int64_t context_;
  int64_t target_offset_;
};

}  // namespace onecu
