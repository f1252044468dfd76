#include "programs/speech/corpus.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/thread_pool.h"
#include "ops/training/frame_windows.h"

namespace onecu {

std::vector<float> noise_estimate(const float* frames, int64_t count, int64_t width) {
  count = std::min(count, kNoiseFrames);
  std::vector<float> mean(width);
  for (int64_t i = 0; i < count * width; ++i) mean[i % width] += frames[i];
  for (float& value : mean) value /= count;
  return mean;
}

int64_t count_samples(const ChunkPlan& plan) {
  int64_t count = 0;
  for (const SampleRun& run : plan) count += run.count;
  return count;
}

Tensor Chunk::inputs(int64_t first, int64_t count) const {
  return frame_windows(frames, starts.slice(first, count), context, noises,
                       noise_rows.slice(first, count));
}

Corpus::Corpus(Pfile features, Pfile targets, FeatureNorm norm, int64_t context,
               int64_t target_offset)
    : features_(std::move(features)),
      targets_(std::move(targets)),
      norm_(std::move(norm)),
      context_(context),
      target_offset_(target_offset) {
  require(targets_.sentences() == features_.sentences(), targets_.path(), ": has ",
          targets_.sentences(), " sentences, and ", features_.path(), " has ",
          features_.sentences());
  for (int64_t sentence = 0; sentence < features_.sentences(); ++sentence) {
    const int64_t frames = targets_.index()[sentence + 1] - targets_.index()[sentence];
    require(frames == frames_of(sentence), targets_.path(), ": sentence ", sentence, " has ",
            frames, " frames, and in ", features_.path(), " it has ", frames_of(sentence));
  }
}

int64_t Corpus::frames_of(int64_t sentence) const {
  return features_.index()[sentence + 1] - features_.index()[sentence];
}

std::vector<ChunkPlan> Corpus::plan(SentenceRange range, int64_t chunk_samples) const {
  std::vector<ChunkPlan> chunks;
  int64_t room = 0;
  for (int64_t sentence = range.first; sentence <= range.last; ++sentence) {
    const int64_t samples = frames_of(sentence) - context_ + 1;
    for (int64_t first = 0; first < samples;) {
      if (room == 0) {
        chunks.emplace_back();
        room = chunk_samples;
      }
      const int64_t count = std::min(room, samples - first);
      chunks.back().push_back({sentence, first, count});
      first += count;
      room -= count;
    }
  }
  return chunks;
}

void Corpus::read_normalised(int64_t sentence, int64_t first, int64_t count, float* frames) const {
  features_.read(sentence, first, count, frames);
  norm_.apply(frames, count);
}

Chunk Corpus::load(const ChunkPlan& plan, const std::vector<int64_t>& places, Device device) const {
  const int64_t samples = count_samples(plan);
  const auto runs = static_cast<int64_t>(plan.size());
  const int64_t frame_count = samples + runs * (context_ - 1);
  require(frame_count <= std::numeric_limits<int32_t>::max(), "a chunk of ", frame_count,
          " frames is too large; lower traincache");
  const int64_t width = features_.width();
  const int64_t outputs = targets_.width();
  const Tensor frames({frame_count, width}, Device::kCpu);
  const Tensor noises({runs, width}, Device::kCpu);
  const Tensor targets({samples, outputs}, Device::kCpu);
  const IndexTensor starts({samples}, Device::kCpu);
  const IndexTensor noise_rows({samples}, Device::kCpu);

  std::vector<int64_t> first_samples{0};
  for (const SampleRun& run : plan) first_samples.push_back(first_samples.back() + run.count);
  parallel_for(runs, [&](int64_t row) {
    int64_t sample = first_samples[row];
    const int64_t frame = sample + row * (context_ - 1);
    const SampleRun& run = plan[row];
    const int64_t leading = std::min(kNoiseFrames, frames_of(run.sentence));
    std::vector<float> scratch(std::max(leading * width, run.count * outputs));
    read_normalised(run.sentence, 0, leading, scratch.data());
    std::copy_n(noise_estimate(scratch.data(), leading, width).data(), width,
                noises.data() + row * width);
    read_normalised(run.sentence, run.first, run.count + context_ - 1,
                    frames.data() + frame * width);
    targets_.read(run.sentence, run.first + target_offset_, run.count, scratch.data());
    for (int64_t i = 0; i < run.count; ++i, ++sample) {
      const int64_t place = places.empty() ? sample : places[sample];
      starts.data()[place] = frame + i;
      noise_rows.data()[place] = row;
      std::copy_n(&scratch[i * outputs], outputs, targets.data() + place * outputs);
    }
  });
  return {context_,          frames.to(device),     noises.to(device),
          starts.to(device), noise_rows.to(device), targets.to(device)};
}

}  // namespace onecu
