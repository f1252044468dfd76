#pragma once

#include <vector>

#include "io/seeta_model.h"

namespace onecu {

// [1, channels, height, width] of every value. Throws, naming the file and the layer, unless the
// model can be run.
std::vector<Shape> seeta_value_shapes(const SeetaModel& model);

}  // namespace onecu
