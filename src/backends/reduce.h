// Reduces runs of rows, column by column, on either back end. With CUDA on, a file that includes
// this one must be compiled by nvcc. A Reducer has these host-and-device members:
//
//   using State = ...;                              trivially constructible
//   int64_t begin(group), end(group);               the rows of a group
//   State identity();
//   State load(group, row, column);
//   State combine(State, State);                    associative and commutative
//   void store(group, column, State);
//
// For reduce_and_apply, store returns a State, which is then given to every
//
//   void apply(group, row, column, State);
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

struct ThenNothing {
  static constexpr bool kApplies = false;
  template <class Reducer, class State>
  ONECU_HOST_DEVICE static void store(const Reducer& reducer, int64_t group, int64_t column,
                                      State& state) {
    reducer.store(group, column, state);
  }
  template <class... Ignored>
  ONECU_HOST_DEVICE static void apply(const Ignored&... /*unused*/) {}
};

struct ThenApply {
  static constexpr bool kApplies = true;
  template <class Reducer, class State>
  ONECU_HOST_DEVICE static void store(const Reducer& reducer, int64_t group, int64_t column,
                                      State& state) {
    state = reducer.store(group, column, state);
  }
  template <class Reducer, class... Arguments>
  ONECU_HOST_DEVICE static void apply(const Reducer& reducer, const Arguments&... arguments) {
    reducer.apply(arguments...);
  }
};

#if ONECU_WITH_CUDA
namespace cuda {

constexpr int kReduceThreads = 512;

// A block owns blockDim.x columns of one group. Its blockDim.y row lanes stride over the rows and
// then meet in a shared-memory tree, so the order of a sum is the same in every run.
template <class Reducer, class Then>
__global__ void __launch_bounds__(kReduceThreads) reduce_kernel(int64_t columns, Reducer reducer) {
  ptx::wait_for_earlier_kernels();
  __shared__ typename Reducer::State partial[kReduceThreads];
  const auto strips = static_cast<unsigned>((columns - 1) / blockDim.x + 1);
  const int64_t group = blockIdx.x / strips;
  const int64_t column = static_cast<int64_t>(blockIdx.x % strips) * blockDim.x + threadIdx.x;
  const int64_t first = reducer.begin(group) + threadIdx.y;
  const int64_t end = column < columns ? reducer.end(group) : 0;
  auto state = reducer.identity();
#pragma unroll 4
  for (int64_t row = first; row < end; row += blockDim.y) {
    state = reducer.combine(state, reducer.load(group, row, column));
  }
  const int slot = threadIdx.y * blockDim.x + threadIdx.x;
  for (int lanes = blockDim.y / 2; lanes > 0; lanes /= 2) {
    if (threadIdx.y >= lanes && threadIdx.y < 2 * lanes) partial[slot] = state;
    __syncthreads();
    if (threadIdx.y < lanes) state = reducer.combine(state, partial[slot + lanes * blockDim.x]);
  }
  if (threadIdx.y == 0 && column < columns) Then::store(reducer, group, column, state);
  if (Then::kApplies) {
    if (threadIdx.y == 0) partial[slot] = state;
    __syncthreads();
    state = partial[threadIdx.x];
    for (int64_t row = first; row < end; row += blockDim.y) {
      Then::apply(reducer, group, row, column, state);
    }
  }
}

template <class Then, class Reducer>
void reduce(int64_t groups, int64_t columns, int64_t most_rows, const Reducer& reducer) {
  dim3 threads(columns == 1 ? 1 : 16, 1);
  while (threads.y < most_rows && threads.x * threads.y < kReduceThreads) threads.y *= 2;
  const auto blocks = static_cast<unsigned>(groups * ceil_div(columns, threads.x));
  launch_pdl_in_graph("reduce", reduce_kernel<Reducer, Then>, {blocks, threads, 0}, columns,
                      reducer);
}

}  // namespace cuda
#endif

namespace cpu {

template <class Then, class Reducer>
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
    for (int64_t i = 0; i < width; ++i) Then::store(reducer, group, first + i, states[i]);
    for (int64_t row = reducer.begin(group); Then::kApplies && row < reducer.end(group); ++row) {
      for (int64_t i = 0; i < width; ++i) Then::apply(reducer, group, row, first + i, states[i]);
    }
  });
}

}  // namespace cpu

// `most_rows` only keeps the GPU from starting more threads than a group has rows.
template <class Then = ThenNothing, class Reducer>
void reduce(Device device, int64_t groups, int64_t columns, const Reducer& reducer,
            int64_t most_rows = INT64_MAX) {
  if (groups * columns == 0) return;
  if (device == Device::kCpu) {
    cpu::reduce<Then>(groups, columns, reducer);
  } else {
    ONECU_CUDA_ONLY(cuda::reduce<Then>(groups, columns, most_rows, reducer));
  }
  static_cast<void>(most_rows);
}

// Also visits every element again with its column's result, as a normalisation must.
template <class Reducer>
void reduce_and_apply(Device device, int64_t groups, int64_t columns, const Reducer& reducer) {
  reduce<ThenApply>(device, groups, columns, reducer, reducer.rows);
}

// The part of a Reducer that sums kCount numbers, in float64, over rows 0 to `rows` of each group.
template <int kCount>
struct Summing {
  struct State {
    double sums[kCount];
  };
  int64_t rows;

  ONECU_HOST_DEVICE static int64_t begin(int64_t /*group*/) { return 0; }
  ONECU_HOST_DEVICE int64_t end(int64_t /*group*/) const { return rows; }
  ONECU_HOST_DEVICE static State identity() { return {}; }
  ONECU_HOST_DEVICE static State combine(State a, const State& b) {
    for (int i = 0; i < kCount; ++i) a.sums[i] += b.sums[i];
    return a;
  }
};

}  // namespace onecu
