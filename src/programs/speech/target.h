// What a net learns to give for each bin of a frame, and how that becomes a spectrum again.
#pragma once

#include <string>
#include <vector>

#include "programs/speech/norm_file.h"
#include "programs/speech/spectrum.h"

namespace onecu {

enum class SpeechTarget {
  kPlain,  // The clean log power, normalised as the noisy one is.
  kMask,   // The gain from 0 to 1 that takes the noisy value nearest to the clean one.
};

// The header line by which a pfile of targets says that they are not plain.
constexpr const char* kTargetHeaderName = "-onecu_target";

inline const char* to_string(SpeechTarget target) {
  return target == SpeechTarget::kMask ? "mask" : "plain";
}
// "" is plain.
SpeechTarget speech_target_named(const std::string& name);

std::vector<float> make_targets(SpeechTarget target, const Spectrum& noisy, const Spectrum& clean,
                                const FeatureNorm& norm);

// Changes the magnitudes of `noisy` as a net's outputs say, and keeps its phases.
void apply_outputs(SpeechTarget target, const std::vector<float>& outputs, const FeatureNorm& norm,
                   Spectrum& noisy);

}  // namespace onecu
