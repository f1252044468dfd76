// The tiers of fused kernels, and which of them a card and a build can run.
#pragma once

#include <vector>

#include "core/device.h"
#include "core/precision.h"

namespace onecu {

enum class PointKernel { kAuto, kWgmma, kMma, kWmma, kFma, kCpu };

// Whether to leave out work that provably cannot change a maximum. No result depends on it.
enum class Pruning { kNever, kWhereItPays, kWherePossible };

const char* to_string(PointKernel kernel);

Precision precision_of(PointKernel kernel);

// Whether it comes with the mma.sync kernels of the heads.
bool has_mma(PointKernel kernel);

// Fastest first. The first form asks this machine.
std::vector<PointKernel> available_kernels(Device device);
std::vector<PointKernel> available_kernels(Device device, const GpuInfo& gpu);

// For kAuto, the available kernels that compute in at least `precision`. Any other request is
// returned alone, or refused with the reason.
std::vector<PointKernel> allowed_kernels(PointKernel request, Device device, const GpuInfo& gpu,
                                         Precision precision);

}  // namespace onecu
