// A launch that, in a recorded training step on Hopper or later, is prepared while the kernel
// before it still runs. Most of a small step's kernels take little longer than their launch.
#pragma once

#include "backends/cuda/ptx/grid_dependency.cuh"
#include "core/cuda_check.h"
#include "core/side_work.h"

namespace onecu {
namespace cuda {

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes;
};

// `kernel` must call ptx::wait_for_earlier_kernels() before it touches global memory.
template <class... Parameters, class... Arguments>
void launch_chained(const char* name, void (*kernel)(Parameters...), const Grid& grid,
                    const Arguments&... arguments) {
#if CUDART_VERSION >= 12030  // Earlier runtimes cannot record such a launch.
  if (recording_a_graph() && gpu_info().code_capability >= 90) {
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid.blocks,      grid.threads, grid.shared_bytes,
                                    current_stream(), &early,       1};
    return check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
  }
#endif
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, current_stream()>>>(arguments...);
  check_launch(name);
}

}  // namespace cuda
}  // namespace onecu
