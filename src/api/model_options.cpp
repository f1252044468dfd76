#include "api/model_options.h"

#include "core/cuda_check.h"

namespace onecu {

GpuScope::GpuScope(bool wanted, int gpu) {
  if (!wanted) return;
  int count = 0;
#if ONECU_WITH_CUDA
  if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;
#endif
  require(gpu == 0 || (gpu > 0 && gpu < count), "there is no cuda:", gpu, "; ", count,
          count == 1 ? " GPU is" : " GPUs are", " visible");
#if ONECU_WITH_CUDA
  int current = gpu;
  if (count == 0 || cudaGetDevice(&current) != cudaSuccess || current == gpu) return;
  ONECU_CUDA_CALL(cudaSetDevice(gpu));
  previous_ = current;
#endif
}

GpuScope::~GpuScope() {
  if (previous_ < 0) return;
#if ONECU_WITH_CUDA
  cudaSetDevice(previous_);
#endif
}

Device choose_device(ModelOptions::Device request) {
  if (request == ModelOptions::Device::kCpu) return Device::kCpu;
  if (request == ModelOptions::Device::kCuda) require_usable(Device::kCuda);
  return gpu_info().usable ? Device::kCuda : Device::kCpu;
}

}  // namespace onecu
