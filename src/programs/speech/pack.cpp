#include "programs/speech/pack.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/thread_pool.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "programs/speech/pfile.h"
#include "programs/speech/target.h"
#include "programs/speech/wav_file.h"

namespace onecu {
namespace {

struct SentencePair {
  std::string noisy;
  std::string clean;
};

// Folders are paired in order, and their files by name.
std::vector<SentencePair> list_pairs(const Arguments& arguments) {
  const std::vector<std::string>& noisy = arguments.texts("--noisy");
  const std::vector<std::string>& clean = arguments.texts("--clean");
  require(noisy.size() == clean.size(), "--noisy has ", noisy.size(), " paths, and --clean has ",
          clean.size());
  std::vector<SentencePair> pairs;
  for (size_t i = 0; i < noisy.size(); ++i) {
    for (const std::string& path : list_wavs({noisy[i]})) {
      pairs.push_back(
          {path, is_folder(clean[i]) ? concat(clean[i], '/', file_name(path)) : clean[i]});
    }
  }
  return pairs;
}

class FeatureMoments {
 public:
  explicit FeatureMoments(int64_t width) : sums_(width), squares_(width) {}

  void add(const std::vector<float>& features) {
    for (const float* frame = features.data(); frame != features.data() + features.size();
         frame += sums_.size(), ++frames_) {
      for (size_t i = 0; i < sums_.size(); ++i) {
        sums_[i] += frame[i];
        squares_[i] += static_cast<double>(frame[i]) * frame[i];
      }
    }
  }

  // A feature that never varies is only centred.
  FeatureNorm norm() const {
    FeatureNorm norm;
    for (size_t i = 0; i < sums_.size(); ++i) {
      const double mean = sums_[i] / frames_;
      const double variance = squares_[i] / frames_ - mean * mean;
      norm.means.push_back(mean);
      norm.multipliers.push_back(variance > 1e-8 ? 1 / std::sqrt(variance) : 1);
    }
    return norm;
  }

 private:
  std::vector<double> sums_;
  std::vector<double> squares_;
  int64_t frames_ = 0;
};

// Calls make(pair) on all threads, for a few pairs at a time, and use(result) in the pairs' order.
template <class Make, class Use>
void for_each_pair(const std::vector<SentencePair>& pairs, const Make& make, const Use& use) {
  const size_t at_once = 2 * thread_count();
  for (size_t first = 0; first < pairs.size(); first += at_once) {
    std::vector<decltype(make(pairs[0]))> results(std::min(at_once, pairs.size() - first));
    parallel_for(results.size(), [&](int64_t i) { results[i] = make(pairs[first + i]); });
    for (const auto& result : results) use(result);
  }
}

// The noisy features, once the pair has been checked against `first_path`, which has `rate`.
std::vector<float> checked_features(const SentencePair& pair, int rate,
                                    const std::string& first_path) {
  const auto read = [&](const std::string& path) {
    Sound sound = read_sound(path);
    require(sound.rate == rate, path, ": is at ", sound.rate, " Hz, and ", first_path, " at ",
            rate);
    return std::move(sound.samples);
  };
  const std::vector<float> noisy = read(pair.noisy);
  const size_t clean_length = read(pair.clean).size();
  require(clean_length == noisy.size(), pair.clean, ": has ", clean_length, " samples, and ",
          pair.noisy, " has ", noisy.size());
  const Spectrum spectrum = analyse(noisy, bins_at_rate(rate, first_path));
  require(spectrum.frames() > 0, pair.noisy, ": is shorter than one frame");
  return log_power(spectrum);
}

void run_pack(const Arguments& arguments) {
  const std::vector<SentencePair> pairs = list_pairs(arguments);
  const SpeechTarget target = speech_target_named(arguments.text_or("--target", ""));
  const std::string& out = arguments.text("--out");
  require(!out.empty(), "--out needs a folder");
  const int rate = read_sound(pairs[0].noisy).rate;
  const int64_t bins = bins_at_rate(rate, pairs[0].noisy);
  FeatureMoments moments(bins);
  std::vector<int64_t> frames;
  for_each_pair(
      pairs, [&](const SentencePair& pair) { return checked_features(pair, rate, pairs[0].noisy); },
      [&](const std::vector<float>& features) {
        moments.add(features);
        frames.push_back(features.size() / bins);
      });
  const FeatureNorm norm =
      arguments.has("--norm") ? read_norm_file(arguments.text("--norm"), bins) : moments.norm();

  make_folders(out);
  PfileWriter features(out + "/noisy.pfile", frames, bins);
  PfileWriter targets(out + "/target.pfile", frames, bins,
                      target == SpeechTarget::kPlain
                          ? ""
                          : concat(kTargetHeaderName, ' ', to_string(target), '\n'));
  const auto make_rows = [&](const SentencePair& pair) {
    const Spectrum noisy = analyse(read_sound(pair.noisy).samples, bins);
    const Spectrum clean = analyse(read_sound(pair.clean).samples, bins);
    return std::make_pair(log_power(noisy), make_targets(target, noisy, clean, norm));
  };
  for_each_pair(pairs, make_rows, [&](const auto& rows) {
    features.add_sentence(rows.first);
    targets.add_sentence(rows.second);
  });
  features.commit();
  targets.commit();
  write_norm_file(out + "/noisy.norm", norm);
  std::printf("sentences: %zu\nframes: %" PRId64 "\nfea_dim: %" PRId64 "\n", pairs.size(),
              std::accumulate(frames.begin(), frames.end(), int64_t{0}), bins);
}

}  // namespace

Command pack_command() {
  return {"pack",
          "Turn pairs of WAVs into two pfiles and a norm file.",
          " --noisy WAV... --clean WAV... --out DIR [FLAG...]",
          {{"--noisy", "WAV...", "files or folders; each file becomes a sentence"},
           {"--clean", "WAV...", "as many; a folder has the noisy files' names"},
           {"--out", "DIR", "gets noisy.pfile, target.pfile and noisy.norm"},
           {"--target", "plain|mask", "the clean log power (default), or a gain for each bin"},
           {"--norm", "F", "use this norm file (default: that of the noisy files)"}},
          run_pack};
}

}  // namespace onecu
