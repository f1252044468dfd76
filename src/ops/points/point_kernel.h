// The choice among the fused point kernels, made at run time from the build, the card and the
// model's widths.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/point_mlp_args.h"
#include "core/device.h"
#include "core/precision.h"

namespace onecu {

enum class PointKernel { kAuto, kWgmma, kMma, kWmma, kFma, kCpu };

const char* to_string(PointKernel kernel);

Precision precision_of(PointKernel kernel);

// Whether it comes with the mma.sync kernels of the heads.
bool has_mma(PointKernel kernel);

// Whether it can leave out work, on this card.
bool can_prune(PointKernel kernel);

// Fastest first.
std::vector<PointKernel> available_kernels(Device device);

// A point MLP's input channels, then the outputs of each layer.
using PointMlpWidths = std::vector<int64_t>;

// For kAuto, the fastest kernel that runs all of `mlps` in at least `precision`. Any other request
// is returned, or refused with the reason.
PointKernel choose_kernel(PointKernel request, Device device, Precision precision,
                          const std::vector<PointMlpWidths>& mlps);

// How `kernel` wants the weight of layer `layer`.
PackLayout pack_layout(PointKernel kernel, const PointMlpWidths& widths, int layer);

}  // namespace onecu
