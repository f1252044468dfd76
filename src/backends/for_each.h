// Runs a host-and-device functor once for each index, on either back end. An element-wise op needs
// nothing more. With CUDA on, a file that includes this one must be compiled by nvcc.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/cuda_check.h"
#include "core/scalar.h"
#include "core/stream.h"
#include "core/thread_pool.h"

#if ONECU_WITH_CUDA
#include "backends/cuda/launch_pdl.cuh"
#endif

namespace onecu {

#if ONECU_WITH_CUDA
namespace cuda {

template <class Functor>
__global__ void for_each_kernel(int64_t count, Functor functor) {
  ptx::wait_for_earlier_kernels();
  const int64_t index = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) functor(index);
}

template <class Functor>
void for_each(int64_t count, const Functor& functor) {
  constexpr int kThreads = 256;
  const auto blocks = static_cast<unsigned>(ceil_div(count, kThreads));
  launch_pdl_in_graph("for_each", for_each_kernel<Functor>, {blocks, dim3(kThreads), 0}, count,
                      functor);
}

template <class Functor>
struct CellOfIndex {
  Functor functor;
  int64_t columns;

  __device__ void operator()(int64_t index) const { functor(index / columns, index % columns); }
};

}  // namespace cuda
#endif

namespace cpu {

constexpr int64_t kElementsPerTask = 16384;

template <class Functor>
void for_each(int64_t count, const Functor& functor) {
  parallel_for(ceil_div(count, kElementsPerTask), [&](int64_t task) {
    const Functor local = functor;  // The compiler then knows that no store changes it.
    const int64_t end = std::min(count, (task + 1) * kElementsPerTask);
    for (int64_t index = task * kElementsPerTask; index < end; ++index) local(index);
  });
}

template <class Functor>
void for_each_cell(int64_t rows, int64_t columns, const Functor& functor) {
  const int64_t task_rows = ceil_div(kElementsPerTask, columns);
  parallel_for(ceil_div(rows, task_rows), [&](int64_t task) {
    const Functor local = functor;
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end; ++row) {
      for (int64_t column = 0; column < columns; ++column) local(row, column);
    }
  });
}

}  // namespace cpu

template <class Functor>
void for_each(Device device, int64_t count, const Functor& functor) {
  if (count == 0) return;
  if (device == Device::kCpu) {
    cpu::for_each(count, functor);
  } else {
    ONECU_CUDA_ONLY(cuda::for_each(count, functor));
  }
}

// functor(row, column). On the CPU this spares each element a division, and lets rows vectorise.
template <class Functor>
void for_each_cell(Device device, int64_t rows, int64_t columns, const Functor& functor) {
  if (rows * columns == 0) return;
  if (device == Device::kCpu) {
    cpu::for_each_cell(rows, columns, functor);
  } else {
    ONECU_CUDA_ONLY(cuda::for_each(rows * columns, cuda::CellOfIndex<Functor>{functor, columns}));
  }
}

}  // namespace onecu
