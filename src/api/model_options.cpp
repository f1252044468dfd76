#include "api/model_options.h"

#include "core/cuda_check.h"

namespace onecu {

FirstGpuScope::FirstGpuScope(bool wanted) {
#if ONECU_WITH_CUDA
  if (!wanted || cudaGetDevice(&previous_) != cudaSuccess) return;
  if (previous_ != 0) ONECU_CUDA_CALL(cudaSetDevice(0));
#else
  static_cast<void>(wanted);
#endif
}

FirstGpuScope::~FirstGpuScope() {
  if (previous_ == 0) return;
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
