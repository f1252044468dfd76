// Writes weights in the formats of docs/formats.md. Each file appears whole or not at all.
#pragma once

#include <string>

#include "core/weights.h"

namespace onecu {

// Makes the folder if need be, and leaves its other files alone. However the program ends, the
// folder holds the older set, the new one, or a marker that makes readers refuse it.
void write_txt_weights(const std::string& folder, const MemoryWeights& weights);

void write_hdf5_weights(const std::string& path, const MemoryWeights& weights);

}  // namespace onecu
