#include "core/cuda_check.h"
#include "core/device_code.h"
#include "core/newest_arch.h"

namespace onecu {
namespace {

__device__ DeviceCode reported_code;

__global__ void report_device_code() {
#ifdef __CUDA_ARCH__
  reported_code.capability = min(__CUDA_ARCH__ / 10, ONECU_NEWEST_ARCH);
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  reported_code.has_wgmma = ONECU_NEWEST_ARCH >= 90;
#endif
}

}  // namespace

DeviceCode probe_device_code() {
  DeviceCode code{};
  report_device_code<<<1, 1>>>();
  const cudaError_t status = cudaGetLastError();
  if (status == cudaErrorNoKernelImageForDevice) return code;
  check_cuda(status, "starting the GPU");
  ONECU_CUDA_CALL(cudaMemcpyFromSymbol(&code, reported_code, sizeof code));
  return code;
}

}  // namespace onecu
