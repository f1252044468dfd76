#pragma once

#include <cstdint>

#include "ops/sample.h"
#include "runtime/classifier.h"

namespace onecu {

// Has `classifier` use only sample_points(clouds, points, seed), which it draws on the network's
// device; 0 keeps every point. A fault in a point that is left out is still reported.
inline void use_samples(Classifier& classifier, int64_t points, uint64_t seed) {
  if (points == 0) return classifier.choose_points(nullptr);
  classifier.choose_points([=](const Clouds& batch) {
    Clouds sample = sample_points(batch, points, seed);
    keep_faults(batch, sample);
    return sample;
  });
}

}  // namespace onecu
