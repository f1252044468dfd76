// The weights that PointNet's training starts from: new ones, or somebody's own, of any known
// variant, whose names the result then has.
#pragma once

#include <cstdint>

#include "core/random.h"
#include "core/weights.h"

namespace onecu {

// The course's PointNet, with both transforms and random weights.
MemoryWeights fresh_pointnet(int64_t channels, int64_t classes, RandomKey key);

// A copy of the model in `initial`. If it has another class count, its last layer is drawn anew.
MemoryWeights fitted_to_classes(const Weights& initial, int64_t classes, RandomKey key);

// Gives a ParameterSet's snapshot the names that `source` uses, and drops the biases that it lacks.
// Those stand before a BatchNorm, so training leaves them at zero.
MemoryWeights named_as(const Weights& source, MemoryWeights snapshot);

}  // namespace onecu
