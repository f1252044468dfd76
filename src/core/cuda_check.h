// The one place that includes the CUDA runtime. Every call and launch is checked in every build.
#pragma once

#include "core/config.h"
#include "core/error.h"

#if ONECU_WITH_CUDA
#include <cuda_runtime.h>

namespace onecu {

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report this error as its own.
  fail("CUDA: ", action, ": ", cudaGetErrorString(status));
}

inline void check_launch(const char* kernel) { check_cuda(cudaGetLastError(), kernel); }

}  // namespace onecu

// Runs a statement that exists only in builds with CUDA.
#define ONECU_CUDA_ONLY(...) __VA_ARGS__
#else
#define ONECU_CUDA_ONLY(...) ::onecu::fail("this build has no CUDA support")
#endif

#define ONECU_CUDA_CALL(call) ONECU_CUDA_ONLY(::onecu::check_cuda(call, #call))
