#include "programs/speech/spectrum.h"

#include <kissfft/kiss_fftr.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <new>

#include "core/error.h"
#include "core/scalar.h"

namespace onecu {
namespace {

// 50 dB under the rounding noise of 16-bit samples.
constexpr float kSilentPower = 1e-4F;

static_assert(sizeof(kiss_fft_cpx) == sizeof(std::complex<float>), "KISS FFT must use float");

struct Framing {
  Framing(int64_t bins, bool inverse)
      : hop(bins - 1),
        size(2 * hop),
        plan(kiss_fftr_alloc(size, inverse ? 1 : 0, nullptr, nullptr), std::free) {
    if (!plan) throw std::bad_alloc();
    for (int64_t i = 0; i < size; ++i)
      window.push_back(0.54 - 0.46 * std::cos(2 * M_PI * i / (size - 1)));
  }

  int64_t hop;
  int64_t size;
  std::unique_ptr<kiss_fftr_state, void (*)(void*)> plan;
  std::vector<float> window;
};

}  // namespace

int64_t bins_at_rate(int rate, const std::string& path) {
  require(rate == 8000 || rate == 16000, path, ": is at ", rate,
          " Hz; it must be at 8000 or 16000, which mix --rate gives");
  return rate == 8000 ? 129 : 257;
}

int rate_of_bins(int64_t bins, const std::string& path) {
  require(bins == 129 || bins == 257, path, ": gives ", bins,
          " values a frame; sound at 8 kHz has 129, and at 16 kHz 257");
  return bins == 129 ? 8000 : 16000;
}

int64_t covered_length(int64_t samples, int64_t bins) {
  return std::max(round_up(samples, bins - 1), 2 * (bins - 1));
}

Spectrum analyse(const std::vector<float>& samples, int64_t bins) {
  const Framing framing(bins, false);
  const int64_t frames =
      std::max<int64_t>(0, static_cast<int64_t>(samples.size()) / framing.hop - 1);
  Spectrum spectrum{bins, std::vector<std::complex<float>>(frames * bins)};
  std::vector<float> frame(framing.size);
  for (int64_t t = 0; t < frames; ++t) {
    for (int64_t i = 0; i < framing.size; ++i)
      frame[i] = samples[t * framing.hop + i] * framing.window[i];
    kiss_fftr(framing.plan.get(), frame.data(),
              reinterpret_cast<kiss_fft_cpx*>(&spectrum.values[t * bins]));
  }
  return spectrum;
}

std::vector<float> log_power(const Spectrum& spectrum) {
  std::vector<float> features;
  features.reserve(spectrum.values.size());
  for (const std::complex<float> value : spectrum.values)
    features.push_back(std::log(std::max(std::norm(value), kSilentPower)));
  return features;
}

std::vector<float> synthesise(const Spectrum& spectrum) {
  const Framing framing(spectrum.bins, true);
  std::vector<float> samples((spectrum.frames() + 1) * framing.hop);
  std::vector<float> weights(samples.size());
  std::vector<float> frame(framing.size);
  for (int64_t t = 0; t < spectrum.frames(); ++t) {
    kiss_fftri(framing.plan.get(),
               reinterpret_cast<const kiss_fft_cpx*>(&spectrum.values[t * spectrum.bins]),
               frame.data());
    for (int64_t i = 0; i < framing.size; ++i) {
      samples[t * framing.hop + i] += frame[i] / framing.size * framing.window[i];
      weights[t * framing.hop + i] += framing.window[i] * framing.window[i];
    }
  }
  for (size_t i = 0; i < samples.size(); ++i) samples[i] /= weights[i];
  return samples;
}

}  // namespace onecu
