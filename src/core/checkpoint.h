// A training run between two steps, on the host. See docs/formats.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/weights.h"

namespace onecu {

// Random numbers follow from the seed and the step, so there is no other generator state.
struct Checkpoint {
  int64_t step = 0;
  std::map<std::string, std::string> settings;  // Whatever a resumed run must share with it.
  MemoryWeights state;
};

}  // namespace onecu
