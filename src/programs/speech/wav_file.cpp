#include "programs/speech/wav_file.h"

#include <sndfile.h>
#include <soxr.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <memory>
#include <mutex>
#include <numeric>
#include <set>

#include "cli/console.h"
#include "core/error.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "io/output_file.h"

namespace onecu {
namespace {

constexpr int64_t kMaxSoundSamples = int64_t{1} << 28;
// In full scales. Far past it, a frame's power would overflow.
constexpr float kMaxSoundLevel = 1e6F;
// In full scales. Loud float recordings pass 1, but not by 30 dB.
constexpr float kMaxPlausibleLevel = 32;

using SoundHandle = std::unique_ptr<SNDFILE, int (*)(SNDFILE*)>;

SoundHandle open_sound(const std::string& path, SF_INFO& info) {
  static std::mutex mutex;  // libsndfile keeps why an open failed in a global.
  const std::lock_guard<std::mutex> lock(mutex);
  SoundHandle file(sf_open(path.c_str(), SFM_READ, &info), sf_close);
  require(file != nullptr, path, ": cannot be read as sound: ", sf_strerror(nullptr));
  return file;
}

// libsndfile would read what is left without a word. A WAV that was written to a pipe does not know
// its length, and claims about 2 or 4 GiB.
void require_uncut(SNDFILE* file, const std::string& path) {
  constexpr unsigned kUnknownBytes = 0x7FFF0000;
  SF_CHUNK_INFO chunk{"data", 4, 0, nullptr};
  const SF_CHUNK_ITERATOR* found = sf_get_chunk_iterator(file, &chunk);
  if (found == nullptr || sf_get_chunk_size(found, &chunk) != SF_ERR_NO_ERROR) return;
  const std::streamoff bytes = std::ifstream(path, std::ios::ate).tellg();
  require(chunk.datalen <= bytes || chunk.datalen >= kUnknownBytes, path, ": is cut short: it has ",
          bytes, " bytes, and its header promises ", chunk.datalen, " of sound");
}

// A command may read a file several times, and on several threads.
void note_once(const std::string& text) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::lock_guard<std::mutex> lock(mutex);
  if (said.insert(text).second) print_line(text);
}

bool has_wav_suffix(const std::string& name) {
  return name.size() > 4 && strcasecmp(&name[name.size() - 4], ".wav") == 0;
}

}  // namespace

Sound read_sound(const std::string& path) {
  const std::string problem = why_unreadable(path);
  require(problem.empty(), path, ": ", problem);
  SF_INFO info{};
  const SoundHandle file = open_sound(path, info);
  require_uncut(file.get(), path);
  require(info.frames <= kMaxSoundSamples / info.channels, path, ": has more than ",
          kMaxSoundSamples, " samples; cut it into parts");
  require(info.samplerate >= 1000 && info.samplerate <= 1000000, path, ": has a rate of ",
          info.samplerate, " Hz, outside 1 kHz to 1 MHz");
  std::vector<float> samples(info.frames * info.channels);
  const int64_t count = sf_readf_float(file.get(), samples.data(), info.frames);
  require(count > 0, path, ": has no samples");
  float peak = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float* channels = &samples[i * info.channels];
    const float mean = std::accumulate(channels, channels + info.channels, 0.0F) / info.channels;
    require(std::abs(mean) <= kMaxSoundLevel, path, ": sample ", i, " is ", mean);
    samples[i] = mean;
    peak = std::max(peak, std::abs(mean));
  }
  samples.resize(count);
  if (peak > kMaxPlausibleLevel) {
    note_once(concat(path, ": its floats reach ", peak,
                     " where full scale is 1, so they are taken to be on the int16 scale"));
  } else {
    for (float& sample : samples) sample *= kFullScale;
  }
  return {info.samplerate, std::move(samples)};
}

Sound resampled(Sound sound, int rate, const std::string& path, double speed) {
  const double played_rate = sound.rate * speed;
  if (played_rate == rate) return sound;
  const double count = std::ceil(sound.samples.size() * (rate / played_rate));
  require(count <= kMaxSoundSamples, path, ": would have more than ", kMaxSoundSamples,
          " samples at ", rate, " Hz; cut it into parts");
  Sound result{rate, std::vector<float>(static_cast<size_t>(count))};
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  const soxr_error_t error = soxr_oneshot(
      played_rate, rate, 1, sound.samples.data(), sound.samples.size(), nullptr,
      result.samples.data(), result.samples.size(), nullptr, nullptr, &quality, nullptr);
  if (error != nullptr) fail(path, ": cannot be resampled: ", error);
  return result;
}

void write_wav(const std::string& path, const Sound& sound) {
  std::vector<int16_t> samples;
  samples.reserve(sound.samples.size());
  for (const float sample : sound.samples) {
    samples.push_back(
        static_cast<int16_t>(std::min(std::max(sample, -kFullScale), kFullScale - 1)));
  }
  const int64_t clipped = std::count_if(sound.samples.begin(), sound.samples.end(),
                                        [](float sample) { return std::abs(sample) > kFullScale; });
  if (100 * clipped > static_cast<int64_t>(samples.size())) {
    print_line(concat(path, ": ", clipped, " of its ", samples.size(),
                      " samples are clipped; make the input quieter"));
  }
  // libsndfile seeks back to finish the header, which an OutputFile cannot do.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> scratch(std::tmpfile(), std::fclose);
  require(scratch != nullptr, path, ": cannot write: there is no room for a temporary file");
  SF_INFO info{0, sound.rate, 1, SF_FORMAT_WAV | SF_FORMAT_PCM_16, 0, 0};
  SoundHandle wav(sf_open_fd(fileno(scratch.get()), SFM_WRITE, &info, SF_FALSE), sf_close);
  const auto count = static_cast<sf_count_t>(samples.size());
  if (!wav || sf_write_short(wav.get(), samples.data(), count) != count)
    fail(path, ": cannot write: ", sf_strerror(wav.get()));
  wav.reset();

  OutputFile file(path);
  std::rewind(scratch.get());
  char block[65536];
  while (const size_t bytes = std::fread(block, 1, sizeof block, scratch.get()))
    file.write(block, bytes);
  file.commit();
}

std::vector<std::string> list_wavs(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    if (!is_folder(path)) {
      files.push_back(path);
      continue;
    }
    const size_t before = files.size();
    for (const std::string& name : list_names(path)) {
      if (has_wav_suffix(name)) files.push_back(concat(path, '/', name));
    }
    require(files.size() > before, path, ": has no .wav files");
  }
  return files;
}

}  // namespace onecu
