#include "programs/speech/mix.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <limits>
#include <set>

#include "core/random.h"
#include "core/thread_pool.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "programs/speech/wav_file.h"
#include "programs/speech/words.h"

namespace onecu {
namespace {

struct NamedSound {
  std::string path;
  Sound sound;
};

std::string stem_of(const std::string& path) {
  const std::string name = file_name(path);
  return name.substr(0, name.rfind('.'));
}

double energy_of(const std::vector<float>& samples) {
  double energy = 0;
  for (const double sample : samples) energy += sample * sample;
  return energy;
}

NamedSound read_noise(const std::string& path, int rate, const Arguments& arguments) {
  Sound noise = resampled(read_sound(path), rate, path);
  if (arguments.has("--noise-part")) {
    const auto part = parse_list("--noise-part", arguments.text("--noise-part"), 0.0, 1.0);
    require(part.size() == 2 && part[0] < part[1], "--noise-part must be FROM,TO, such as 0,0.75");
    const auto at = [&](double share) {
      return noise.samples.begin() + std::llround(share * noise.samples.size());
    };
    noise.samples = std::vector<float>(at(part[0]), at(part[1]));
  }
  require(energy_of(noise.samples) > 0, path, ": is silent");
  return {path, std::move(noise)};
}

// From a random place. Noise that is shorter than `count` repeats.
std::vector<float> stretch_of(const NamedSound& noise, size_t count, RandomKey key) {
  constexpr int kTries = 100;
  const std::vector<float>& source = noise.sound.samples;
  const size_t places = source.size() >= count ? source.size() - count + 1 : source.size();
  std::vector<float> stretch(count);
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const size_t start = key.bits(attempt) % places;
    for (size_t i = 0; i < count; ++i) stretch[i] = source[(start + i) % source.size()];
    if (energy_of(stretch) > 0) return stretch;
  }
  fail(noise.path, ": is silent almost everywhere");
}

// Random changes that make a few recordings stand for many speakers and microphones.
class Variety {
 public:
  explicit Variety(const Arguments& arguments)
      : gain_(parse_number("--gain", arguments.text_or("--gain", "0"), 0.0, 60.0)),
        speed_(parse_number("--speed", arguments.text_or("--speed", "0"), 0.0, 3.0)),
        tilt_(parse_number("--tilt", arguments.text_or("--tilt", "0"), 0.0, 0.99)) {}

  double gain(RandomKey key) const { return std::pow(10, gain_ * either_way(key, 1) / 20); }

  // The tilt is a first-order filter that favours low or high tones, and keeps the level.
  Sound voice(const Sound& clean, int rate, const std::string& path, RandomKey key) const {
    Sound sound = resampled(clean, rate, path, std::pow(1 + speed_, either_way(key, 2)));
    const double energy = energy_of(sound.samples);
    require(energy > 0, path, ": is silent at ", rate, " Hz, so it has no SNR");
    const double tilt = tilt_ * either_way(key, 3);
    float before = 0;
    for (float& sample : sound.samples) {
      const float input = sample;
      sample += tilt * before;
      before = tilt > 0 ? sample : input;
    }
    const double level = std::sqrt(energy / energy_of(sound.samples));
    for (float& sample : sound.samples) sample *= level;
    return sound;
  }

 private:
  static double either_way(RandomKey key, int use) { return 2 * key.uniform(use) - 1; }

  double gain_;
  double speed_;
  double tilt_;
};

// Scales the noise to the SNR, then both sounds by `gain`, or by less if they would clip.
void write_mixture(const std::string& folder, const std::string& name, Sound clean,
                   const std::vector<float>& noise, double snr, double gain) {
  const double noise_gain =
      std::sqrt(energy_of(clean.samples) / energy_of(noise) * std::pow(10, -snr / 10));
  Sound noisy = clean;
  float peak = 0;
  for (size_t i = 0; i < noise.size(); ++i) {
    noisy.samples[i] += noise_gain * noise[i];
    peak = std::max({peak, std::abs(noisy.samples[i]), std::abs(clean.samples[i])});
  }
  if (gain * peak > kFullScale) gain = (kFullScale - 1) / peak;
  for (Sound* sound : {&clean, &noisy}) {
    for (float& sample : sound->samples) sample = std::round(sample * gain);
  }
  write_wav(concat(folder, "/clean/", name), clean);
  write_wav(concat(folder, "/noisy/", name), noisy);
}

void require_distinct_stems(const std::vector<std::string>& paths) {
  std::set<std::string> stems;
  for (const std::string& path : paths) {
    require(stems.insert(stem_of(path)).second, path,
            ": another input has this name, so their mixtures would too");
  }
}

void run_mix(const Arguments& arguments) {
  const std::vector<std::string> clean_paths = list_wavs(arguments.texts("--clean"));
  const std::vector<std::string> noise_paths = list_wavs(arguments.texts("--noise"));
  const auto snrs = parse_list("--snr", arguments.text("--snr"), -100.0, 100.0);
  const int64_t copies = arguments.integer_or("--copies", 1, 1, 10000);
  const Variety variety(arguments);
  const RandomKey seed(arguments.integer_or("--seed", 0, 0, std::numeric_limits<int64_t>::max()));
  const std::string& out = arguments.text("--out");
  require(!out.empty(), "--out needs a folder");
  std::set<std::string> snr_names;
  for (const double snr : snrs) snr_names.insert(concat(snr));
  require(snr_names.size() == snrs.size(), "--snr repeats a value; --copies gives more mixtures");
  require_distinct_stems(clean_paths);
  require_distinct_stems(noise_paths);

  std::vector<NamedSound> noises;
  noises.reserve(noise_paths.size());
  const int rate = arguments.has("--rate") ? std::stoi(arguments.text("--rate"))
                                           : read_sound(clean_paths[0]).rate;
  for (const std::string& path : noise_paths) noises.push_back(read_noise(path, rate, arguments));
  for (const std::string& path : clean_paths)
    require(energy_of(read_sound(path).samples) > 0, path, ": is silent, so it has no SNR");
  const std::string folders[] = {out + "/clean", out + "/noisy"};
  for (const std::string& folder : folders) {
    require(!is_folder(folder) || list_names(folder).empty(), folder,
            ": is not empty; choose another --out");
  }
  for (const std::string& folder : folders) make_folders(folder);

  const int64_t per_noise = snrs.size() * copies;
  const int64_t per_voice = noises.size() * per_noise;
  int64_t count = 0;
  for (const std::string& path : clean_paths) {
    const Sound clean = read_sound(path);
    parallel_for(per_voice, [&](int64_t i) {
      const NamedSound& noise = noises[i / per_noise];
      const double snr = snrs[i % per_noise / copies];
      const RandomKey key = seed.fork(count + i);
      const Sound voice = variety.voice(clean, rate, path, key);
      write_mixture(
          out, concat(stem_of(path), '+', stem_of(noise.path), '_', snr, "dB_", i % copies, ".wav"),
          voice, stretch_of(noise, voice.samples.size(), key.fork(0)), snr, variety.gain(key));
    });
    count += per_voice;
  }
  std::printf("mixtures: %" PRId64 "\n", count);
}

}  // namespace

Command mix_command() {
  return {"mix",
          "Add each noise to each clean WAV, at each SNR.",
          " --clean WAV... --noise WAV... --snr DB,DB --out DIR [FLAG...]",
          {{"--clean", "WAV...", "files, or folders of them"},
           {"--noise", "WAV...", "files, or folders of them"},
           {"--snr", "DB,DB", "over the whole sentence, such as -5,0,5"},
           {"--out", "DIR", "gets noisy/ and clean/, with the same names in both"},
           {"--noise-part", "FROM,TO", "use only this share of each noise (default: 0,1)"},
           {"--copies", "N", "of each mixture, on other stretches of noise (default: 1)"},
           {"--gain", "DB", "change each pair's level by up to so much (default: 0)"},
           {"--speed", "X", "change each voice's speed and pitch by a factor of up to 1 + X"},
           {"--tilt", "X", "make each voice duller or brighter by up to X, below 1"},
           {"--rate", "8000|16000", "of the results (default: the first clean file's)"},
           {"--seed", "S", "default: 0"}},
          run_mix};
}

}  // namespace onecu
