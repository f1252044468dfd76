// PointNet's segmenters and the PointNet++ models, by name and from their checkpoints. See
// docs/pointnet2.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/random.h"
#include "core/weights.h"
#include "graph/loaded_model.h"
#include "models/presets/settings.h"

namespace onecu {

std::vector<std::string> preset_names();

// Random weights, as PyTorch would draw them, which remember every setting of the preset. Throws
// for an unknown preset or setting.
MemoryWeights new_preset_weights(const std::string& name, int64_t channels, int64_t classes,
                                 const PresetSettings& settings, RandomKey key);

// Whether the tensors' names are those of one of these models, after any prefix that they share.
bool is_preset(const Weights& weights);

// Throws if a tensor is missing, has the wrong size or is left over.
LoadedModel load_preset(const Weights& weights, Device device);

// Throws, with the names that there are, if the model lacks one of `settings`.
void require_known_settings(const LoadedModel& model, const PresetSettings& settings);

}  // namespace onecu
