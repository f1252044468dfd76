// Short texts that tell one run's inputs from another's. They guard against mix-ups, not forgery.
#pragma once

#include <string>

#include "core/weights.h"
#include "training/training_set.h"

namespace onecu {

std::string digest(const LabelledClouds& data);
std::string digest(const MemoryWeights& weights);

}  // namespace onecu
