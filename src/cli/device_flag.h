// --device, for a command that has no other choice of back end.
#pragma once

#include "cli/command.h"
#include "cli/default_device.h"

namespace onecu {

constexpr Flag kCpuOrCudaFlag{"--device", "cpu|cuda", "default: the GPU if it is usable"};

// Throws if the flag names a GPU that cannot be used.
inline Device flagged_device(const Arguments& arguments) {
  if (!arguments.has("--device")) return default_device();
  const Device device = arguments.text("--device") == "cuda" ? Device::kCuda : Device::kCpu;
  require_usable(device);
  return device;
}

// Says so if the CPU was not asked for, but is all there is.
inline void note_unflagged_cpu(const Arguments& arguments) {
  if (!arguments.has("--device")) note_if_no_gpu();
}

}  // namespace onecu
