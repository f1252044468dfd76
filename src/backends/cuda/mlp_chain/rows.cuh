// Which rows of a chain a thread owns, and what it keeps of them from one stage to the next.
#pragma once

#include "backends/cuda/tile/lanes.cuh"
#include "backends/mlp_chain_args.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace onecu {
namespace cuda {

__device__ __forceinline__ ChainRun chain_run(const ChainArgs& args, int number) {
  number = min(number, args.run_count - 1);
  if (args.runs != nullptr) return args.runs[number];
  const auto group = static_cast<int>(static_cast<unsigned>(number) * uint64_t{args.runs_divisor} >>
                                      args.runs_shift);
  const int first = group * args.group_size;
  return {group, first + (number - group * args.runs_in_group) * args.run_rows,
          first + args.group_size - 1};
}

// A thread's two of its warp's 16 rows. Rows past the end of a run, and runs past the last, repeat
// the last one. That changes no maximum, and stores the same values again.
struct ThreadRows {
  int group;
  int rows[2];

  template <int kWarps>
  __device__ __forceinline__ static ThreadRows of_tile(const ChainArgs& args, int tile, int warp) {
    const bool fills_tile = args.run_rows > 16;
    const ChainRun run = chain_run(args, fills_tile ? tile : tile * kWarps + warp);
    const int row = run.first + (fills_tile ? 16 * warp : 0) + lane_row();
    return {run.group, {min(row, run.last), min(row + 8, run.last)}};
  }
};

// A thread's operands for the next layer wait in shared memory, 16 bytes for each k-step of 16
// inputs. No other thread reads them, so they need no barrier.
struct OperandStash {
  uint4* first;

  __device__ __forceinline__ uint4& operator[](int step) const { return first[32 * step]; }
};

struct RowState {
  ThreadRows own;
  OperandStash stash;
  unsigned spoiled;  // A bit for each row that has met a value that is not finite.
  float scales[2];   // One over the row's deviation, from the last variance stage.

  // An operand that is not finite leaves none of its row's products finite, so one of them tells.
  __device__ __forceinline__ void check(float upper, float lower) {
    if (!is_finite(upper)) spoiled |= 1;
    if (!is_finite(lower)) spoiled |= 2;
  }

  __device__ __forceinline__ float zero_or_nan_of_warp() const {
    return __any_sync(~0U, spoiled != 0) ? NAN : 0;
  }
};

}  // namespace cuda
}  // namespace onecu
#endif
