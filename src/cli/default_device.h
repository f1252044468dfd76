#pragma once

#include "cli/console.h"
#include "core/device.h"

namespace onecu {

inline Device default_device() { return gpu_info().usable ? Device::kCuda : Device::kCpu; }

// Call it once the inputs have been checked, so that a bad one gets a single line.
inline void note_if_no_gpu() {
  if (!gpu_info().usable) print_note("running on the CPU: " + gpu_info().why_unusable);
}

}  // namespace onecu
