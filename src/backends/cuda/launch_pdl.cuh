// Launches that, on Hopper or later, are prepared while the kernel before them still runs. Many
// small kernels take little longer than their launch.
#pragma once

#include "backends/cuda/ptx/grid_dependency.cuh"
#include "core/cuda_check.h"
#include "core/side_stream.h"

namespace onecu {
namespace cuda {

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes;
  unsigned cluster_depth = 1;  // Blocks in z that form a cluster; see launches_like_hopper.
};

// Whether launches can be chained, and have clusters. Runtimes before 12.3 cannot record a chain.
inline bool launches_like_hopper() {
  return CUDART_VERSION >= 12030 && gpu_info().code_capability >= 90;
}

template <class... Parameters, class... Arguments>
void launch_kernel(const char* name, void (*kernel)(Parameters...), const Grid& grid, bool early,
                   const Arguments&... arguments) {
#if CUDART_VERSION >= 12030
  if (launches_like_hopper()) {
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = early ? 1 : 0;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {1, 1, grid.cluster_depth};
    const cudaLaunchConfig_t config{grid.blocks,       grid.threads,
                                    grid.shared_bytes, current_stream(),
                                    attributes,        grid.cluster_depth > 1 ? 2U : 1U};
    return check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
  }
#endif
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, current_stream()>>>(arguments...);
  check_launch(name);
}

// Early in a recorded graph only. `kernel` must call ptx::wait_for_earlier_kernels() before it
// touches global memory.
template <class... Parameters, class... Arguments>
void launch_chained(const char* name, void (*kernel)(Parameters...), const Grid& grid,
                    const Arguments&... arguments) {
  launch_kernel(name, kernel, grid, recording_a_graph(), arguments...);
}

// Always early. Until it has called ptx::wait_for_earlier_kernels(), `kernel` may only read what
// no kernel still running can write, such as a fixed model's weights.
template <class... Parameters, class... Arguments>
void launch_pdl(const char* name, void (*kernel)(Parameters...), const Grid& grid,
                const Arguments&... arguments) {
  launch_kernel(name, kernel, grid, true, arguments...);
}

}  // namespace cuda
}  // namespace onecu
