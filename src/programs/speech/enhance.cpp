#include "programs/speech/enhance.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cli/device_flag.h"
#include "cli/job.h"
#include "core/scalar.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "io/output_file.h"
#include "ops/training/frame_windows.h"
#include "programs/speech/corpus.h"
#include "programs/speech/wav_file.h"
#include "programs/speech/words.h"
#include "programs/speech/wts_file.h"
#include "runtime/regressor.h"

namespace onecu {
namespace {

WtsNotes notes_with_flags(const std::string& weights_path, const Arguments& arguments) {
  WtsNotes notes = read_wts_notes(weights_path);
  notes.norm_file = arguments.text_or("--norm", notes.norm_file.c_str());
  require(!notes.norm_file.empty(), notes_path(weights_path),
          ": does not exist, so give --norm, and --omit if these weights had dropout");
  notes.target_offset = arguments.integer_or("--offset", notes.target_offset, 0, kMaxWidth);
  if (arguments.has("--target")) notes.target = speech_target_named(arguments.text("--target"));
  if (arguments.has("--omit")) {
    const auto shares = parse_list("--omit", arguments.text("--omit"), 0.0F, 1.0F);
    require(shares.size() == 2, "--omit must be VISIBLE,HIDDEN, such as 0.1,0.2");
    notes.dropout = {shares[0], shares[1]};
  }
  return notes;
}

class Enhancer {
 public:
  Enhancer(const std::string& path, const std::vector<BpLayer>& layers, const WtsNotes& notes,
           Device device)
      : model_(mlp(Scope(to_mlp_weights(layers)), widths_of(layers), notes.dropout, device)),
        target_(notes.target),
        bins_(layers.back().outputs()),
        rate_(rate_of_bins(bins_, path)),
        context_(layers[0].inputs() / bins_ - 1),
        offset_(notes.target_offset >= 0 ? notes.target_offset : context_ / 2) {
    require(context_ >= 1 && layers[0].inputs() % bins_ == 0, path, ": its ", layers[0].inputs(),
            " inputs are not frames and a noise estimate of ", bins_, " values each");
    require(offset_ < context_, path, ": has windows of ", context_,
            " frames, so none has the offset ", offset_);
    norm_ = read_norm_file(notes.norm_file, bins_);
  }

  Sound enhance(const std::string& path) const {
    Sound sound = read_sound(path);
    const int rate = sound.rate;
    const size_t length = sound.samples.size();
    sound = resampled(std::move(sound), rate_, path);
    sound.samples.resize(covered_length(sound.samples.size(), bins_));
    Spectrum spectrum = analyse(sound.samples, bins_);
    const std::vector<float> outputs = predict(log_power(spectrum));
    require(std::all_of(outputs.begin(), outputs.end(), is_finite), path,
            ": the network's outputs for it are not finite");
    apply_outputs(target_, outputs, norm_, spectrum);
    if (rate != rate_) print_note(concat(path, ": enhanced at the network's ", rate_, " Hz"));
    sound = resampled({rate_, synthesise(spectrum)}, rate, path);
    sound.samples.resize(length);
    return sound;
  }

 private:
  // The first and last frames repeat, so that each frame has a window.
  std::vector<float> predict(std::vector<float> features) const {
    constexpr int64_t kFramesAtOnce = 4096;
    const Device device = model_.device();
    const int64_t frames = static_cast<int64_t>(features.size()) / bins_;
    norm_.apply(features.data(), frames);
    const Tensor noise =
        Tensor::from_vector(noise_estimate(features.data(), frames, bins_), {1, bins_}, device);
    std::vector<float> outputs(features.size());
    for (int64_t first = 0; first < frames; first += kFramesAtOnce) {
      const int64_t count = std::min(kFramesAtOnce, frames - first);
      const Tensor padded({count + context_ - 1, bins_}, Device::kCpu);
      for (int64_t row = 0; row < padded.size(0); ++row) {
        const int64_t frame = std::min(std::max<int64_t>(first + row - offset_, 0), frames - 1);
        std::copy_n(&features[frame * bins_], bins_, padded.data() + row * bins_);
      }
      std::vector<int32_t> starts(count);
      std::iota(starts.begin(), starts.end(), 0);
      const Tensor inputs = frame_windows(
          padded.to(device), IndexTensor::from_vector(starts, {count}, device), context_, noise,
          IndexTensor::from_vector(std::vector<int32_t>(count), {count}, device));
      Tensor::borrow(&outputs[first * bins_], {count, bins_}, Memory::kHost)
          .copy_from(model_.predict(inputs));
    }
    return outputs;
  }

  Regressor model_;
  SpeechTarget target_;
  int64_t bins_;
  int rate_;
  int64_t context_;
  int64_t offset_;
  FeatureNorm norm_;
};

void run_enhance(const Arguments& arguments) {
  Job& job = join_job();
  const std::string& in = arguments.text("--in");
  const std::string& out = arguments.text("--out");
  const std::string weights_path = arguments.text_or("--weights", "speech.wts");
  const std::vector<BpLayer> layers = read_wts(weights_path);
  const WtsNotes notes = notes_with_flags(weights_path, arguments);
  for (const std::string& input : {in, weights_path, notes_path(weights_path), notes.norm_file})
    require(!is_same_file(out, input), out, ": the result would overwrite an input");
  const std::vector<std::string> paths = list_wavs({in});
  const Enhancer enhancer(weights_path, layers, notes, flagged_device(arguments));

  const bool in_folders = is_folder(in);
  if (in_folders) make_folders(out);
  const Ranks::Share share = job.share_of(paths.size());
  const auto result_path = [&](int64_t i) {
    return in_folders ? concat(out, '/', file_name(paths[i])) : out;
  };
  for (int64_t i = share.first; i < share.first + share.count; ++i) {
    require(!is_same_file(result_path(i), paths[i]), result_path(i),
            ": the result would overwrite an input");
    require_replaceable(result_path(i), "a WAV file", "WAVE", 8);
  }
  for (int64_t i = share.first; i < share.first + share.count; ++i) {
    write_wav(result_path(i), enhancer.enhance(paths[i]));
  }
  note_unflagged_cpu(arguments);
}

}  // namespace

Command enhance_command() {
  return {"enhance",
          "Take the noise out of a WAV, or out of each in a folder.",
          " NOISY.wav CLEAN.wav [FLAG...]",
          {{"--in", "WAV", "the first word: a file, or a folder"},
           {"--out", "WAV", "the second word: where the result goes"},
           {"--weights", "F.wts", "default: speech.wts; F.wts.txt gives the next four"},
           {"--norm", "F", "the norm file of training"},
           {"--omit", "VISIBLE,HIDDEN", "the dropout of training (default: 0,0)"},
           {"--offset", "N", "the targ_offset of training (default: the middle)"},
           {"--target", "plain|mask", "what the network learnt (default: plain)"},
           kCpuOrCudaFlag},
          run_enhance};
}

}  // namespace onecu
