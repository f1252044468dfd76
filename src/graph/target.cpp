#include "graph/target.h"

#include "core/error.h"

namespace onecu {
namespace {

// The shared memory that one block may opt in to, from the CUDA programming guide's table.
size_t shared_kib_per_block(int capability) {
  if (capability < 70) return 48;
  if (capability == 75) return 64;
  if (capability < 80) return 96;
  if (capability == 80 || capability == 87) return 163;
  return capability >= 90 && capability < 120 ? 227 : 99;
}

Target target_with(Device device, const GpuInfo& gpu, const KernelOptions& options) {
  return {device, gpu, options, allowed_kernels(options.kernel, device, gpu, options.precision)};
}

}  // namespace

Target Target::of(Device device, const KernelOptions& options) {
  require_usable(device);
  return target_with(device, device == Device::kCuda ? gpu_info() : GpuInfo(), options);
}

Target Target::of_capability(int capability, const KernelOptions& options) {
  GpuInfo gpu;
  gpu.usable = true;
  gpu.name = concat("sm_", capability);
  gpu.capability = gpu.code_capability = capability;
  gpu.code_has_wgmma = capability == 90;
  gpu.shared_bytes_per_block = shared_kib_per_block(capability) << 10;
  return target_with(Device::kCuda, gpu, options);
}

}  // namespace onecu
