#include "core/device.h"

#include <mutex>

#include "core/cuda_check.h"
#include "core/device_code.h"

namespace onecu {
namespace {

#if ONECU_WITH_CUDA
void inspect_gpu(GpuInfo& info) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  require(status == cudaSuccess && count > 0, "no CUDA device was found (",
          cudaGetErrorString(status), ")");
  int ordinal = 0;
  cudaDeviceProp card{};
  ONECU_CUDA_CALL(cudaGetDevice(&ordinal));
  ONECU_CUDA_CALL(cudaGetDeviceProperties(&card, ordinal));
  info.name = card.name;
  info.capability = 10 * card.major + card.minor;
  info.multiprocessors = card.multiProcessorCount;
  info.memory_bytes = card.totalGlobalMem;
  info.shared_bytes_per_block = card.sharedMemPerBlockOptin;
  info.registers_per_block = card.regsPerBlock;
  info.threads_per_block = card.maxThreadsPerBlock;

  const DeviceCode code = probe_device_code();
  require(code.capability != 0, "this build has no code for the ", info.name, " (sm_",
          info.capability, "); rebuild it with compile.sh");
  info.code_capability = code.capability;
  info.code_has_wgmma = code.has_wgmma;
}
#endif

constexpr int kMostGpus = 64;  // Far more than one machine holds.

int current_gpu() {
  int ordinal = 0;
#if ONECU_WITH_CUDA
  if (cudaGetDevice(&ordinal) != cudaSuccess) return 0;
#endif
  return ordinal % kMostGpus;
}

}  // namespace

const GpuInfo& gpu_info() {
  static GpuInfo cards[kMostGpus];
  static std::once_flag inspected[kMostGpus];
  const int ordinal = current_gpu();
  GpuInfo& info = cards[ordinal];
  std::call_once(inspected[ordinal], [&] {
    try {
      ONECU_CUDA_ONLY(inspect_gpu(info));
      info.usable = true;
    } catch (const Error& error) {
      info.why_unusable = error.what();
    }
  });
  return info;
}

void require_usable(Device device) {
  if (device == Device::kCpu) return;
  require(gpu_info().usable, "cannot use the GPU: ", gpu_info().why_unusable);
}

}  // namespace onecu
