// The machine that a plan is for, and the user's choices of how to run on it. It is plain data, so
// a plan can be made for a card that is not there.
#pragma once

#include <vector>

#include "core/device.h"
#include "ops/kernel_tier.h"

namespace onecu {

struct KernelOptions {
  Precision precision = Precision::kFp16;  // The least that is accepted.
  PointKernel kernel = PointKernel::kAuto;
  Pruning pruning = Pruning::kWhereItPays;
};

struct Target {
  // This machine's CPU or GPU. Throws if that is unusable, or lacks the kernel that is asked for.
  static Target of(Device device, const KernelOptions& options = {});
  // A typical card of a compute capability, such as 70 for a V100, with machine code for it.
  static Target of_capability(int capability, const KernelOptions& options = {});

  // The fastest tier of kernels that the options allow.
  PointKernel tier() const { return tiers.front(); }

  Device device;
  GpuInfo gpu;
  KernelOptions options;
  std::vector<PointKernel> tiers;  // All that the options allow, fastest first.
};

}  // namespace onecu
