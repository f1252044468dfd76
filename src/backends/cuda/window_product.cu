// The implicit product in fp32, for any sizes. A block of 256 threads owns a tile of one run's
// result. Each thread gathers one depth of the next slice into registers while the present slice
// is multiplied from shared memory. A narrow tile keeps its threads busy by sharing each slice
// among teams, whose sums meet in shared memory, always in the same order.
#include <algorithm>

#include "backends/cuda/chained_launch.cuh"
#include "backends/cuda/window_product.h"
#include "backends/cuda/window_product_shallow.h"
#include "core/stream.h"

namespace onecu {
namespace cuda {
namespace window_tiles {

constexpr int kThreads = 256;
constexpr int kThreadsDown = 16;

// A thread owns kDown x kAcross squares of 4 x 4 sums.
template <int kSquaresDown, int kSquaresAcross, int kTeamCount, int kSliceDepth, int kResident>
struct Tile {
  static constexpr int kDown = kSquaresDown, kAcross = kSquaresAcross;
  static constexpr int kTeams = kTeamCount, kDepth = kSliceDepth, kBlocksPerSm = kResident;
  static constexpr int kThreadsAcross = kThreads / kThreadsDown / kTeams;
  static constexpr int kRows = 4 * kDown * kThreadsDown;
  static constexpr int kColumns = 4 * kAcross * kThreadsAcross;
  static constexpr int kLanes = kThreads / kDepth;  // The threads that gather one depth.
  static_assert(kRows % kLanes == 0 && kColumns % kLanes == 0 && kDepth % kTeams == 0, "");

  // Rows are padded against bank conflicts, and still aligned.
  struct Slice {
    float dense[kDepth][kRows + 4];
    float window[kDepth][kColumns + 4];
  };
  union Shared {
    Slice slices[2];
    float sums[kTeams][kThreadsDown][kColumns + 4];
  };
};

// One thread's share of the slices. Rows and columns past the end repeat the last one.
template <class T>
class Gatherer {
 public:
  __device__ Gatherer(const WindowProductArgs& args, int top, int left) {
    // Neighbouring threads follow whichever direction is longer in memory.
    const bool along_depth = args.depth.width.value() > args.columns.width.value();
    window_depth_ = along_depth ? dense_depth() : threadIdx.x / T::kLanes;
    window_lane_ = along_depth ? dense_lane() : threadIdx.x % T::kLanes;
#pragma unroll
    for (int i = 0; i < kRowLoads; ++i) {
      rows_[i] = min(top + dense_lane() + i * T::kLanes, args.rows - 1) * args.dense.row_step;
    }
#pragma unroll
    for (int i = 0; i < kColumnLoads; ++i) {
      const int column = min(left + window_lane_ + i * T::kLanes, args.columns.count - 1);
      columns_[i] = args.window.of_column(args.columns.split(column));
    }
  }

  __device__ __forceinline__ void fetch(const WindowProductArgs& args, int first, int end) {
    const int offset = args.dense.along.offset(args.depth.split(first + dense_depth()));
#pragma unroll
    for (int i = 0; i < kRowLoads; ++i) {
      dense_[i] = first + dense_depth() < end ? __ldg(args.dense.data + (offset + rows_[i])) : 0.0F;
    }
    const WindowPlace place = args.window.of_depth(args.depth.split(first + window_depth_));
#pragma unroll
    for (int i = 0; i < kColumnLoads; ++i) {
      const bool inside = (first + window_depth_ < end) & args.window.holds(place, columns_[i]);
      window_[i] = inside ? __ldg(args.window.data + (place.offset + columns_[i].offset)) : 0.0F;
    }
  }

  __device__ __forceinline__ void stage(typename T::Slice& slice) const {
#pragma unroll
    for (int i = 0; i < kRowLoads; ++i) {
      slice.dense[dense_depth()][dense_lane() + i * T::kLanes] = dense_[i];
    }
#pragma unroll
    for (int i = 0; i < kColumnLoads; ++i) {
      slice.window[window_depth_][window_lane_ + i * T::kLanes] = window_[i];
    }
  }

 private:
  static constexpr int kRowLoads = T::kRows / T::kLanes;
  static constexpr int kColumnLoads = T::kColumns / T::kLanes;

  __device__ static int dense_depth() { return threadIdx.x % T::kDepth; }
  __device__ static int dense_lane() { return threadIdx.x / T::kDepth; }

  int window_depth_, window_lane_;
  int rows_[kRowLoads];
  WindowPlace columns_[kColumnLoads];
  float dense_[kRowLoads], window_[kColumnLoads];
};

// Reads a thread's runs of four, which lie `kApart` runs from each other.
template <int kApart, int kCount>
__device__ __forceinline__ void read_runs(const float* first, float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float4 run = *reinterpret_cast<const float4*>(first + i * kApart);
    values[i] = run.x, values[i + 1] = run.y, values[i + 2] = run.z, values[i + 3] = run.w;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, T::kBlocksPerSm) product(const WindowProductArgs args) {
  ptx::wait_for_earlier_kernels();
  __shared__ __align__(16) typename T::Shared shared;
  const unsigned tiles_down = (args.rows - 1) / T::kRows + 1;
  const int top = blockIdx.x % tiles_down * T::kRows;
  const int left = blockIdx.x / tiles_down * T::kColumns;
  const int across = threadIdx.x % T::kThreadsAcross;
  const int down = threadIdx.x / T::kThreadsAcross % kThreadsDown;
  const int team = threadIdx.x / (T::kThreadsAcross * kThreadsDown) % T::kTeams;
  const int begin = blockIdx.y * args.run_depth;
  const int end = begin + args.run_length(blockIdx.y);

  Gatherer<T> gatherer(args, top, left);
  float sums[4 * T::kDown][4 * T::kAcross] = {};
  gatherer.fetch(args, begin, end);
  for (int first = begin, buffer = 0; first < end; first += T::kDepth, buffer ^= 1) {
    typename T::Slice& slice = shared.slices[buffer];
    gatherer.stage(slice);
    __syncthreads();
    gatherer.fetch(args, first + T::kDepth, end);
#pragma unroll
    for (int k = 0; k < T::kDepth; k += T::kTeams) {
      float dense[4 * T::kDown], window[4 * T::kAcross];
      read_runs<kThreadsDown>(&slice.dense[k + team][4 * down], dense);
      read_runs<T::kThreadsAcross>(&slice.window[k + team][4 * across], window);
#pragma unroll
      for (int i = 0; i < 4 * T::kDown; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * T::kAcross; ++j) sums[i][j] += dense[i] * window[j];
      }
    }
  }

  // One row of each thread at a time goes through shared memory, so that stores are coalesced.
  constexpr int kWriterRows = kThreads / T::kColumns;
  const int column = threadIdx.x % T::kColumns;
  const bool writes = threadIdx.x < kWriterRows * T::kColumns && left + column < args.columns.count;
  float* result = args.result(blockIdx.y, writes ? left + column : 0);
#pragma unroll
  for (int i = 0; i < 4 * T::kDown; ++i) {
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 4 * T::kAcross; j += 4) {
      *reinterpret_cast<float4*>(&shared.sums[team][down][4 * across + j * T::kThreadsAcross]) =
          make_float4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]);
    }
    __syncthreads();
#pragma unroll 4
    for (int line = threadIdx.x / T::kColumns; writes && line < kThreadsDown; line += kWriterRows) {
      const int row = top + i / 4 * 4 * kThreadsDown + 4 * line + i % 4;
      float sum = shared.sums[0][line][column];
#pragma unroll
      for (int other = 1; other < T::kTeams; ++other) sum += shared.sums[other][line][column];
      if (row < args.rows) result[row * args.out.row_step] = args.finish(row, sum);
    }
  }
}

struct Plan {
  double cost;
  void (*kernel)(WindowProductArgs);
  unsigned tiles;
};

// The cost is the busiest SM's work, over the share of the peak that the tile reaches.
template <class T>
Plan plan(const WindowProductArgs& args, double efficiency) {
  const int64_t tiles = ceil_div(args.rows, T::kRows) * ceil_div(args.columns.count, T::kColumns);
  const int64_t turns = ceil_div(tiles * args.runs, gpu_info().multiprocessors);
  return {turns * T::kRows * T::kColumns / efficiency, product<T>, static_cast<unsigned>(tiles)};
}

}  // namespace window_tiles

void window_product(const WindowProductArgs& args) {
  if (suits_shallow_product(args)) return window_product_shallow(args);
  using window_tiles::Plan;
  using window_tiles::plan;
  using window_tiles::Tile;
  const Plan best = std::min({plan<Tile<2, 2, 1, 8, 2>>(args, 0.65),    // 128 x 128
                              plan<Tile<1, 2, 1, 8, 2>>(args, 0.5),     // 64 x 128
                              plan<Tile<2, 3, 4, 16, 1>>(args, 0.55),   // 128 x 48
                              plan<Tile<1, 2, 4, 16, 2>>(args, 0.35)},  // 64 x 32
                             [](const Plan& a, const Plan& b) { return a.cost < b.cost; });
  launch_chained("window_product", best.kernel,
                 {dim3(best.tiles, args.runs), dim3(window_tiles::kThreads), 0}, args);
}

}  // namespace cuda
}  // namespace onecu
