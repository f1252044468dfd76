#pragma once

#include "backends/cuda/launch_pdl.cuh"

namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;

// A step needs no graph: its numbers change, and it has few kernels.
template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), dim3 blocks, size_t shared_bytes,
            const Arguments&... arguments) {
  if (shared_bytes > 48 * 1024) {
    ONECU_CUDA_CALL(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  }
  launch_pdl(name, kernel, {blocks, dim3(kThreads), shared_bytes}, arguments...);
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
