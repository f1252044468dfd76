// The fp32 implicit GEMM, for any sizes. A block of 256 threads owns a tile of one run's result.
// The next k-tile of both operands is gathered into shared memory while the present one is
// multiplied. Teams of threads split the k of each k-tile, so that a thread has many accumulators
// even in a small tile. The teams' results are added in shared memory, always in the same order.
//
// It has its own mainloop because it double-buffers both the stages and the fragments, for up to 8
// x 16 accumulators in a thread. On an H100, 128 images of 832 x 7 x 7 through 128 filters of 1 x 1
// take 36 us. FmaMainloop takes 65 us for a dense product of the same sizes.
#include <algorithm>

#include "backends/cuda/gemm/implicit_gemm.h"
#include "backends/cuda/gemm/implicit_gemm_shallow.h"
#include "backends/cuda/gemm/implicit_gemm_tiles.cuh"
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/tile/float_vector.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace implicit_tiles {

// Which results a thread accumulates. Lanes 1 apart share a row and lanes 2 apart share a column,
// which halves the cost of a 16-byte read from shared memory.
template <class T>
struct ThreadLayout {
  const int down = threadIdx.x / 8 % 8 * 2 + threadIdx.x / 2 % 2;
  const int across =
      (threadIdx.x / 64 * 4 + threadIdx.x / 4 % 2 * 2 + threadIdx.x % 2) % T::kThreadsAcross;
  const int team = threadIdx.x / (kThreads / T::kTeams) % T::kTeams;

  __device__ int column(int j) const { return j / 4 * 4 * T::kThreadsAcross + 4 * across + j % 4; }
};

// A thread's operands for one step, which is one k. Rows are read for four steps at once.
template <class T>
struct Fragments {
  Float4 dense[2][T::kDown], window[2][T::kAcross / 4];

  __device__ __forceinline__ void read(const typename T::Stage& stage,
                                       const ThreadLayout<T>& layout, int step) {
    const int k = (step / 4 * T::kTeams + layout.team) * 4 + step % 4;
#pragma unroll
    for (int j = 0; j < T::kAcross; j += 4) {
      window[step % 2][j / 4] = reinterpret_cast<const Float4&>(stage.window[k][layout.column(j)]);
    }
    if (step % 4 != 0) return;
#pragma unroll
    for (int i = 0; i < T::kDown; ++i) {
      dense[step / 4 % 2][i] =
          reinterpret_cast<const Float4&>(stage.dense[layout.down + i * kThreadsDown][k]);
    }
  }

  // Odd rows run backwards, so that each multiply-add reuses a register of the one before.
  __device__ __forceinline__ void multiply(int step,
                                           float (&accumulators)[T::kDown][T::kAcross]) const {
#pragma unroll
    for (int n = 0; n < T::kDown * T::kAcross; ++n) {
      const int i = n / T::kAcross;
      const int j = i % 2 ? T::kAcross - 1 - n % T::kAcross : n % T::kAcross;
      accumulators[i][j] += dense[step / 4 % 2][i].at[step % 4] * window[step % 2][j / 4].at[j % 4];
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, T::kBlocksPerSm)
    implicit_gemm_kernel(const ImplicitGemmArgs args, bool dense_is_vectorized) {
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) typename T::Shared shared;
  const unsigned tiles_down = (args.rows - 1) / T::kRows + 1;
  const int top = blockIdx.x % tiles_down * T::kRows;
  const int left = blockIdx.x / tiles_down * T::kColumns;
  const int begin = blockIdx.y * args.run_depth;
  const int end = begin + args.run_length(blockIdx.y);
  const ThreadLayout<T> layout{};
  const WindowLoader<T> loader(args, left);
  const auto fetch_dense_stage = [&](int first, typename T::Stage& stage) {
    dense_is_vectorized ? fetch_dense<T, 4>(args, top, first, end, stage)
                        : fetch_dense<T, 1>(args, top, first, end, stage);
  };
  Fragments<T> fragments;
  const auto begin_stage = [&](const typename T::Stage& stage) {
    ptx::wait_for_word_copies();
    __syncthreads();
    fragments.read(stage, layout, 0);
  };

  // Each step reads the next one's operands first, so neither a read nor the barrier is waited for.
  float accumulators[T::kDown][T::kAcross] = {};
  loader.fetch(args, begin, end, shared.stages[0]);
  fetch_dense_stage(begin, shared.stages[0]);
  begin_stage(shared.stages[0]);
  for (int first = begin, buffer = 0; first < end; first += T::kTileK, buffer ^= 1) {
    typename T::Stage& next = shared.stages[buffer ^ 1];
#pragma unroll
    for (int step = 0; step < T::kSteps; ++step) {
      step + 1 < T::kSteps ? fragments.read(shared.stages[buffer], layout, step + 1)
                           : begin_stage(next);
      if (step == 0) loader.fetch(args, first + T::kTileK, end, next);
      if (step == 1) fetch_dense_stage(first + T::kTileK, next);
      fragments.multiply(step, accumulators);
    }
  }
  __syncthreads();

  // The epilogue. The threads' rows pass through shared memory one at a time, where the teams'
  // results are added, so that neighbouring threads store neighbouring columns.
  const int line = threadIdx.x / 16, lane = threadIdx.x % 16;
  float* results[T::kColumns / 16];
#pragma unroll
  for (int j = 0; j < T::kColumns / 16; ++j) {
    results[j] = args.result(blockIdx.y, min(left + lane + 16 * j, args.columns.count - 1));
  }
#pragma unroll
  for (int i = 0; i < T::kDown; ++i) {
    auto& table = shared.accumulators[i % 2];
#pragma unroll
    for (int j = 0; j < T::kAcross; ++j) {
      // volatile keeps these stores scalar. A vector store would tie each accumulator to the
      // register bank of its column, and cause bank conflicts in the mainloop.
      const_cast<volatile float&>(table[layout.team][layout.down][layout.column(j)]) =
          accumulators[i][j];
    }
    __syncthreads();
    const int row = min(top + line + i * kThreadsDown, args.rows - 1);
#pragma unroll
    for (int j = 0; j < T::kColumns / 16; ++j) {
      float sum = table[0][line][lane + 16 * j];
#pragma unroll
      for (int team = 1; team < T::kTeams; ++team) sum += table[team][line][lane + 16 * j];
      sum = args.finish(row, sum);
      if (top + line + i * kThreadsDown < args.rows && left + lane + 16 * j < args.columns.count) {
        results[j][row * args.out.row_step] = sum;
      }
    }
  }
}

struct Plan {
  double cost;
  void (*kernel)(ImplicitGemmArgs, bool);
  unsigned tiles;
};

// The cost is the busiest SM's work, over the share of the peak that the tile reaches.
template <class T>
Plan plan(const ImplicitGemmArgs& args, double efficiency) {
  const int64_t tiles = ceil_div(args.rows, T::kRows) * ceil_div(args.columns.count, T::kColumns);
  const int64_t waves = ceil_div(tiles * args.runs, gpu_info().multiprocessors);
  return {waves * T::kRows * T::kColumns / efficiency, implicit_gemm_kernel<T>,
          static_cast<unsigned>(tiles)};
}

}  // namespace implicit_tiles

void implicit_gemm(const ImplicitGemmArgs& args) {
  if (suits_shallow_kernel(args)) return implicit_gemm_shallow(args);
  using implicit_tiles::Plan;
  using implicit_tiles::plan;
  using implicit_tiles::Tile;
  const Plan best = std::min({plan<Tile<8, 16, 2, 16, 1>>(args, 0.6),   // 128 x 128
                              plan<Tile<8, 12, 4, 32, 1>>(args, 0.56),  // 128 x 48
                              plan<Tile<4, 8, 1, 16, 2>>(args, 0.52),   // 64 x 128
                              plan<Tile<4, 8, 4, 32, 2>>(args, 0.47)},  // 64 x 32
                             [](const Plan& a, const Plan& b) { return a.cost < b.cost; });
  launch_pdl_in_graph("implicit_gemm", best.kernel,
                      {dim3(best.tiles, args.runs), dim3(implicit_tiles::kThreads), 0}, args,
                      implicit_tiles::can_vectorize_dense(args));
}

}  // namespace cuda
}  // namespace onecu
