#include "programs/speech/target.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace onecu {
namespace {

// Above that of any 16-bit sound, and low enough for the inverse transform to stay finite.
constexpr float kMaxLogPower = 60;

float clamped_gain(float gain) { return std::min(std::max(gain, 0.0F), 1.0F); }

}  // namespace

SpeechTarget speech_target_named(const std::string& name) {
  require(name.empty() || name == "plain" || name == "mask",
          "the target must be plain or mask, not \"", name, "\"");
  return name == "mask" ? SpeechTarget::kMask : SpeechTarget::kPlain;
}

std::vector<float> make_targets(SpeechTarget target, const Spectrum& noisy, const Spectrum& clean,
                                const FeatureNorm& norm) {
  if (target == SpeechTarget::kPlain) {
    std::vector<float> features = log_power(clean);
    norm.apply(features.data(), clean.frames());
    return features;
  }
  std::vector<float> gains(noisy.values.size());
  for (size_t i = 0; i < gains.size(); ++i) {
    const std::complex<float> value = noisy.values[i];
    const float power = std::norm(value);
    if (power > 0) gains[i] = clamped_gain((clean.values[i] * std::conj(value)).real() / power);
  }
  return gains;
}

void apply_outputs(SpeechTarget target, const std::vector<float>& outputs, const FeatureNorm& norm,
                   Spectrum& noisy) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::complex<float>& value = noisy.values[i];
    if (target == SpeechTarget::kMask) {
      value *= clamped_gain(outputs[i]);
    } else if (std::norm(value) > 0) {
      const size_t bin = i % noisy.bins;
      const float feature = outputs[i] / norm.multipliers[bin] + norm.means[bin];
      value = value / std::abs(value) * std::exp(std::fmin(feature, kMaxLogPower) / 2);
    }
  }
}

}  // namespace onecu
