// The implicit product in fp32, for any sizes. A block of 256 threads owns a tile of one run's
// result. The next slice of both operands is gathered into shared memory while the present one is
// multiplied. Teams of threads take different depths of a slice, so that a thread has many sums
// even in a small tile; the teams' sums meet in shared memory, always in the same order.
#include <algorithm>

#include "backends/cuda/gemm/implicit_gemm.h"
#include "backends/cuda/gemm/implicit_gemm_shallow.h"
#include "backends/cuda/gemm/implicit_gemm_tiles.cuh"
#include "backends/cuda/launch_pdl.cuh"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace window_tiles {

// Lanes 1 apart share a row and lanes 2 apart a column, which halves the cost of a 16-byte read.
template <class T>
struct Seat {
  const int down = threadIdx.x / 8 % 8 * 2 + threadIdx.x / 2 % 2;
  const int across =
      (threadIdx.x / 64 * 4 + threadIdx.x / 4 % 2 * 2 + threadIdx.x % 2) % T::kThreadsAcross;
  const int team = threadIdx.x / (kThreads / T::kTeams) % T::kTeams;

  __device__ int column(int j) const { return j / 4 * 4 * T::kThreadsAcross + 4 * across + j % 4; }
};

struct alignas(16) Four {
  float values[4];
};

// A thread's operands for one step, which is one depth. Rows are read for four steps at once.
template <class T>
struct Fragments {
  Four dense[2][T::kDown], window[2][T::kAcross / 4];

  __device__ __forceinline__ void read(const typename T::Slice& slice, const Seat<T>& seat,
                                       int step) {
    const int k = (step / 4 * T::kTeams + seat.team) * 4 + step % 4;
#pragma unroll
    for (int j = 0; j < T::kAcross; j += 4) {
      window[step % 2][j / 4] = reinterpret_cast<const Four&>(slice.window[k][seat.column(j)]);
    }
    if (step % 4 != 0) return;
#pragma unroll
    for (int i = 0; i < T::kDown; ++i) {
      dense[step / 4 % 2][i] =
          reinterpret_cast<const Four&>(slice.dense[seat.down + i * kThreadsDown][k]);
    }
  }

  // Back and forth, so that each multiply-add shares a register with the one before.
  __device__ __forceinline__ void multiply(int step, float (&sums)[T::kDown][T::kAcross]) const {
#pragma unroll
    for (int n = 0; n < T::kDown * T::kAcross; ++n) {
      const int i = n / T::kAcross;
      const int j = i % 2 ? T::kAcross - 1 - n % T::kAcross : n % T::kAcross;
      sums[i][j] += dense[step / 4 % 2][i].values[step % 4] * window[step % 2][j / 4].values[j % 4];
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, T::kBlocksPerSm)
    product(const ImplicitGemmArgs args, bool dense_in_fours) {
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) typename T::Shared shared;
  const unsigned tiles_down = (args.rows - 1) / T::kRows + 1;
  const int top = blockIdx.x % tiles_down * T::kRows;
  const int left = blockIdx.x / tiles_down * T::kColumns;
  const int begin = blockIdx.y * args.run_depth;
  const int end = begin + args.run_length(blockIdx.y);
  const Seat<T> seat{};
  const WindowGatherer<T> gatherer(args, left);
  const auto fetch_dense_slice = [&](int first, typename T::Slice& slice) {
    dense_in_fours ? fetch_dense<T, 4>(args, top, first, end, slice)
                   : fetch_dense<T, 1>(args, top, first, end, slice);
  };
  Fragments<T> fragments;
  const auto begin_slice = [&](const typename T::Slice& slice) {
    ptx::wait_for_word_copies();
    __syncthreads();
    fragments.read(slice, seat, 0);
  };

  // Each step reads the next one's operands first, so neither a read nor the barrier is waited for.
  float sums[T::kDown][T::kAcross] = {};
  gatherer.fetch(args, begin, end, shared.slices[0]);
  fetch_dense_slice(begin, shared.slices[0]);
  begin_slice(shared.slices[0]);
  for (int first = begin, buffer = 0; first < end; first += T::kDepth, buffer ^= 1) {
    typename T::Slice& next = shared.slices[buffer ^ 1];
#pragma unroll
    for (int step = 0; step < T::kSteps; ++step) {
      step + 1 < T::kSteps ? fragments.read(shared.slices[buffer], seat, step + 1)
                           : begin_slice(next);
      if (step == 0) gatherer.fetch(args, first + T::kDepth, end, next);
      if (step == 1) fetch_dense_slice(first + T::kDepth, next);
      fragments.multiply(step, sums);
    }
  }
  __syncthreads();

  // One row of each thread at a time goes through shared memory, and leaves along its columns.
  const int line = threadIdx.x / 16, lane = threadIdx.x % 16;
  float* results[T::kColumns / 16];
#pragma unroll
  for (int j = 0; j < T::kColumns / 16; ++j) {
    results[j] = args.result(blockIdx.y, min(left + lane + 16 * j, args.columns.count - 1));
  }
#pragma unroll
  for (int i = 0; i < T::kDown; ++i) {
    auto& table = shared.sums[i % 2];
#pragma unroll
    for (int j = 0; j < T::kAcross; ++j) {
      // One at a time: a vector store would tie each sum to the register bank of its column.
      const_cast<volatile float&>(table[seat.team][seat.down][seat.column(j)]) = sums[i][j];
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
  const int64_t turns = ceil_div(tiles * args.runs, gpu_info().multiprocessors);
  return {turns * T::kRows * T::kColumns / efficiency, product<T>, static_cast<unsigned>(tiles)};
}

}  // namespace window_tiles

void implicit_gemm(const ImplicitGemmArgs& args) {
  if (suits_shallow_product(args)) return implicit_gemm_shallow(args);
  using window_tiles::Plan;
  using window_tiles::plan;
  using window_tiles::Tile;
  const Plan best = std::min({plan<Tile<8, 16, 2, 16, 1>>(args, 0.6),   // 128 x 128
                              plan<Tile<8, 12, 4, 32, 1>>(args, 0.56),  // 128 x 48
                              plan<Tile<4, 8, 1, 16, 2>>(args, 0.52),   // 64 x 128
                              plan<Tile<4, 8, 4, 32, 2>>(args, 0.47)},  // 64 x 32
                             [](const Plan& a, const Plan& b) { return a.cost < b.cost; });
  launch_chained("implicit_gemm", best.kernel,
                 {dim3(best.tiles, args.runs), dim3(window_tiles::kThreads), 0}, args,
                 window_tiles::has_dense_in_fours(args));
}

}  // namespace cuda
}  // namespace onecu
