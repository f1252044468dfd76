#include "ops/kernel_tier.h"

#include <string>

#include "core/error.h"

namespace onecu {

const char* to_string(PointKernel kernel) {
  const char* const names[] = {"auto", "wgmma", "mma", "wmma", "fma", "cpu"};
  return names[static_cast<int>(kernel)];
}

bool has_mma(PointKernel kernel) {
  return kernel == PointKernel::kWgmma || kernel == PointKernel::kMma;
}

Precision precision_of(PointKernel kernel) {
  const bool tensor_cores = has_mma(kernel) || kernel == PointKernel::kWmma;
  return tensor_cores ? Precision::kFp16 : Precision::kFp32;
}

std::vector<PointKernel> available_kernels(Device device) {
  return available_kernels(device, device == Device::kCuda ? gpu_info() : GpuInfo());
}

std::vector<PointKernel> available_kernels(Device device, const GpuInfo& gpu) {
  if (device == Device::kCpu) return {PointKernel::kCpu};
  std::vector<PointKernel> kernels;
  if (gpu.code_has_wgmma) kernels.push_back(PointKernel::kWgmma);
  if (gpu.code_capability >= 80) kernels.push_back(PointKernel::kMma);
  if (gpu.code_capability >= 70) kernels.push_back(PointKernel::kWmma);
  if (gpu.usable) kernels.push_back(PointKernel::kFma);
  return kernels;
}

std::vector<PointKernel> allowed_kernels(PointKernel request, Device device, const GpuInfo& gpu,
                                         Precision precision) {
  std::vector<PointKernel> allowed;
  std::string names;
  for (const PointKernel kernel : available_kernels(device, gpu)) {
    const bool precise = precision == Precision::kFp16 || precision_of(kernel) == precision;
    require(precise || kernel != request, "the ", to_string(kernel),
            " kernel is fp16; for fp32 use auto or fma");
    if (precise && (request == PointKernel::kAuto || kernel == request)) allowed.push_back(kernel);
    names += concat(" ", to_string(kernel));
  }
  require(!allowed.empty(), "the ", to_string(request), " kernel is not available on this ",
          device == Device::kCpu ? "device" : "card and build", "; available:", names);
  return allowed;
}

}  // namespace onecu
