// Short texts that tell one run's inputs from another's. They guard against mix-ups, not forgery.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/clouds.h"
#include "core/weights.h"

namespace onecu {

std::string digest(const Clouds& clouds, const std::vector<int32_t>& labels);
std::string digest(const MemoryWeights& weights);

}  // namespace onecu
