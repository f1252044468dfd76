// PointNets that label each point. Their outputs are "logp", and the "feature_transform" if they
// have one. A stored network's widths are those of its weights.
#pragma once

#include <cstdint>

#include "graph/loaded_model.h"
#include "models/presets/settings.h"

namespace onecu {

// yanx27's pointnet_sem_seg, or without a feature transform fxia22's PointNetDenseCls. The setting
// global_first says whether the global feature comes before a point's own.
LoadedModel pointnet_sem_seg(const Scope& net, bool has_feature_transform,
                             const PresetSettings& settings, int64_t channels, int64_t classes,
                             Device device);

// yanx27's. It takes each cloud's category as a one-hot row.
LoadedModel pointnet_part_seg(const Scope& net, int64_t channels, int64_t classes, Device device);

}  // namespace onecu
