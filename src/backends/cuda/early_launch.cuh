// A launch that, on Hopper or later, is prepared while the kernel before it still runs. Unlike
// launch_chained, it is so outside a graph too.
#pragma once

#include "backends/cuda/chained_launch.cuh"

namespace onecu {
namespace cuda {

// Until it has called ptx::wait_for_earlier_kernels(), `kernel` may only read a model's weights.
template <class... Parameters, class... Arguments>
void launch_early(const char* name, void (*kernel)(Parameters...), const Grid& grid,
                  const Arguments&... arguments) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      grid.blocks,      grid.threads, grid.shared_bytes,
      current_stream(), &early,       gpu_info().code_capability >= 90 ? 1U : 0U};
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace cuda
}  // namespace onecu
