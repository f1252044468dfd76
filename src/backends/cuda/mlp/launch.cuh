#pragma once

#include "backends/cuda/chained_launch.cuh"

namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;

// Like launch_chained, but outside a graph too: a step's numbers change, and it has few kernels.
template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), dim3 blocks, size_t shared_bytes,
            const Arguments&... arguments) {
  if (shared_bytes > 48 * 1024) {
    ONECU_CUDA_CALL(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const unsigned attributes = gpu_info().code_capability >= 90 ? 1 : 0;
  const cudaLaunchConfig_t config{blocks,           dim3(kThreads), shared_bytes,
                                  current_stream(), &early,         attributes};
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
