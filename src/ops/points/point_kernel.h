// The choice among the fused point kernels, made at run time from the build, the card and the
// model's widths.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/point_mlp_args.h"
#include "ops/kernel_tier.h"

namespace onecu {

// Whether it can leave out work.
bool can_prune(PointKernel kernel);

// A point MLP's input channels, then the outputs of each layer.
using PointMlpWidths = std::vector<int64_t>;

// As "3-64-128-1024".
std::string widths_text(const PointMlpWidths& widths);

// Whether `kernel` can run a point MLP of these widths.
bool kernel_runs(PointKernel kernel, const PointMlpWidths& widths);

// For kAuto, the fastest kernel that runs all of `mlps` in at least `precision`. Any other request
// is returned, or refused with the reason.
PointKernel choose_kernel(PointKernel request, Device device, Precision precision,
                          const std::vector<PointMlpWidths>& mlps);

// How `kernel` wants the weight of layer `layer`.
PackLayout pack_layout(PointKernel kernel, const PointMlpWidths& widths, int layer);

}  // namespace onecu
