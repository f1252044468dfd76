#pragma once

#include "backends/cuda/launch_pdl.cuh"

namespace onecu {
namespace cuda {
namespace mlp {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;

// A step uses PDL and no CUDA graph, because it has few kernels and their arguments change.
template <class... Parameters, class... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), dim3 blocks, size_t shared_bytes,
            const Arguments&... arguments) {
  allow_shared_bytes(kernel, shared_bytes);
  launch_pdl(name, kernel, {blocks, dim3(kThreads), shared_bytes}, arguments...);
}

}  // namespace mlp
}  // namespace cuda
}  // namespace onecu
