// Reduces runs of rows, column by column, on either back end. With CUDA on, a file that includes
// this one must be compiled by nvcc. A Reducer has these host-and-device members:
//
//   using State = ...;                              trivially constructible
//   int64_t begin(group), end(group);               the rows of a group
//   State identity();
//   State load(group, row, column);
//   State combine(State, State);                    associative and commutative
//   void store(group, column, State);
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/cuda_check.h"
#include "core/scalar.h"
#include "core/stream.h"
#include "core/thread_pool.h"

namespace onecu {

#if ONECU_WITH_CUDA
namespace cuda {

constexpr int kReduceThreads = 512;

// A block owns blockDim.x columns of one group. Its blockDim.y row lanes stride over the rows and
// then meet in a shared-memory tree, so the order of a sum is the same in every run.
template <class Reducer>
__global__ void reduce_kernel(int64_t columns, Reducer reducer) {
  __shared__ typename Reducer::State partial[kReduceThreads];
  const int64_t strips = ceil_div(columns, blockDim.x);
  const int64_t group = blockIdx.x / strips;
  const int64_t column = blockIdx.x % strips * blockDim.x + threadIdx.x;
  const int64_t end = column < columns ? reducer.end(group) : 0;
  auto state = reducer.identity();
#pragma unroll 4
  for (int64_t row = reducer.begin(group) + threadIdx.y; row < end; row += blockDim.y) {
    state = reducer.combine(state, reducer.load(group, row, column));
  }
  const int slot = threadIdx.y * blockDim.x + threadIdx.x;
  for (int lanes = blockDim.y / 2; lanes > 0; lanes /= 2) {
    if (threadIdx.y >= lanes && threadIdx.y < 2 * lanes) partial[slot] = state;
    __syncthreads();
    if (threadIdx.y < lanes) state = reducer.combine(state, partial[slot + lanes * blockDim.x]);
  }
  if (threadIdx.y == 0 && column < columns) reducer.store(group, column, state);
}

template <class Reducer>
void reduce(int64_t groups, int64_t columns, const Reducer& reducer) {
  const int strip = columns == 1 ? 1 : 16;
  const auto blocks = static_cast<unsigned>(groups * ceil_div(columns, strip));
  const dim3 threads(strip, kReduceThreads / strip);
  reduce_kernel<<<blocks, threads, 0, current_stream()>>>(columns, reducer);
  check_launch("reduce");
}

}  // namespace cuda
#endif

namespace cpu {

template <class Reducer>
void reduce(int64_t groups, int64_t columns, const Reducer& reducer) {
  constexpr int64_t kStrip = 128;
  const int64_t strips = ceil_div(columns, kStrip);
  parallel_for(groups * strips, [&](int64_t task) {
    const int64_t group = task / strips;
    const int64_t first = task % strips * kStrip;
    const int64_t width = std::min(columns - first, int64_t{kStrip});
    typename Reducer::State states[kStrip];
    std::fill_n(states, width, reducer.identity());
    for (int64_t row = reducer.begin(group), end = reducer.end(group); row < end; ++row) {
      for (int64_t i = 0; i < width; ++i) {
        states[i] = reducer.combine(states[i], reducer.load(group, row, first + i));
      }
    }
    for (int64_t i = 0; i < width; ++i) reducer.store(group, first + i, states[i]);
  });
}

}  // namespace cpu

template <class Reducer>
void reduce(Device device, int64_t groups, int64_t columns, const Reducer& reducer) {
  if (groups * columns == 0) return;
  if (device == Device::kCpu) {
    cpu::reduce(groups, columns, reducer);
  } else {
    ONECU_CUDA_ONLY(cuda::reduce(groups, columns, reducer));
  }
}

}  // namespace onecu
