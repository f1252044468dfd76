// The tile shapes of the fp32 implicit GEMM, and the loaders of its two operands.
#pragma once

#include <cstdint>

#include "backends/cuda/ptx/compiler_hints.cuh"
#include "backends/cuda/ptx/word_copies.cuh"
#include "backends/implicit_gemm_args.h"

namespace onecu {
namespace cuda {
namespace implicit_tiles {

constexpr int kThreads = 256;
constexpr int kThreadsDown = 16;

// A thread owns kDown rows, 16 apart, and kAcross columns, in runs of four.
template <int kThreadRows, int kThreadColumns, int kTeamCount, int kTileKCount, int kResident>
struct Tile {
  static constexpr int kDown = kThreadRows, kAcross = kThreadColumns;
  static constexpr int kTeams = kTeamCount, kTileK = kTileKCount, kBlocksPerSm = kResident;
  static constexpr int kThreadsAcross = kThreads / kThreadsDown / kTeams;
  static constexpr int kRows = kDown * kThreadsDown, kColumns = kAcross * kThreadsAcross;
  static constexpr int kLanes = kThreads / kTileK;  // The threads that gather one k.
  static_assert(kRows % (4 * kLanes) == 0 && kColumns % kLanes == 0, "all threads gather alike");
  static constexpr int kSteps = kTileK / kTeams;
  static_assert(kSteps % 8 == 0, "a k-tile ends on the fragment buffer that it began on");

  // Rows are padded against bank conflicts where they need it, and still aligned.
  struct Stage {
    float dense[kRows][kTileK + 4];
    float window[kTileK][kColumns % 32 == 0 ? kColumns + 4 : kColumns];
  };
  union Shared {
    Stage stages[2];
    float accumulators[2][kTeams][kThreadsDown][kColumns + 4];
  };
  static_assert(sizeof(Shared) <= 49152, "every card has this much");
};

// Whether the dense operand's rows are contiguous and aligned.
inline bool can_vectorize_dense(const ImplicitGemmArgs& args) {
  const Steps along = args.dense.along;
  const int width = args.depth.width.value();
  return along.x == 1 && along.y == width && along.plane == width * args.depth.height.value() &&
         args.depth.count % 4 == 0 && args.dense.row_step % 4 == 0 &&
         reinterpret_cast<uintptr_t>(args.dense.data) % 16 == 0;
}

// Copies kWords from one k of the dense operand, in each of a thread's rows.
template <class T, int kWords>
__device__ __forceinline__ void fetch_dense(const ImplicitGemmArgs& args, int top, int first,
                                            int end, typename T::Stage& stage) {
  const int k = kWords * threadIdx.x % T::kTileK, row = kWords * threadIdx.x / T::kTileK;
  const int offset = kWords > 1 ? first + k : args.dense.along.offset(args.depth.split(first + k));
  const float* source =
      ptx::materialize(args.dense.data + ((top + row) * args.dense.row_step + offset));
  const int rows_left = first + k < end ? args.rows - top - row : 0;
#pragma unroll
  for (int i = 0; i < T::kRows; i += kWords * T::kLanes) {
    ptx::copy_words_or_zeros<kWords>(&stage.dense[row + i][k], source + i * args.dense.row_step,
                                     i < rows_left);
  }
}

// One thread's share of the window operand. Columns past the end repeat the last one.
template <class T>
class WindowLoader {
 public:
  __device__ WindowLoader(const ImplicitGemmArgs& args, int left) {
    // Neighbouring threads follow whichever direction is longer in memory.
    const bool along_depth = args.depth.width.value() > args.columns.width.value();
    k_ =
        along_depth ? threadIdx.x % 8 + threadIdx.x / (8 * T::kLanes) * 8 : threadIdx.x / T::kLanes;
    lane_ = (along_depth ? threadIdx.x / 8 : threadIdx.x) % T::kLanes;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int column = min(left + lane_ + i * T::kLanes, args.columns.count - 1);
      columns_[i] = args.window.of_column(args.columns.split(column));
    }
  }

  __device__ __forceinline__ void fetch(const ImplicitGemmArgs& args, int first, int end,
                                        typename T::Stage& stage) const {
    const WindowPlace place = args.window.of_depth(args.depth.split(first + k_));
    const float* source = ptx::materialize(args.window.data + place.offset);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool inside = (first + k_ < end) & args.window.holds(place, columns_[i]);
      ptx::copy_words_or_zeros<1>(&stage.window[k_][lane_ + i * T::kLanes],
                                  source + columns_[i].offset, inside);
    }
  }

 private:
  static constexpr int kLoads = T::kColumns / T::kLanes;

  int k_, lane_;
  WindowPlace columns_[kLoads];
};

}  // namespace implicit_tiles
}  // namespace cuda
}  // namespace onecu
