#pragma once

#include "core/weights.h"
#include "models/presets/pointnet2.h"

namespace onecu {

// The tensors show the levels, scales, layers and widths. The rest comes from the settings in their
// metadata, or else from the stock model of the same kind.
LoadedModel load_pointnet2(const Weights& weights, Pointnet2::Source source, Device device);

}  // namespace onecu
