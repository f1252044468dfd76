// The fp32 mainloop, for any card. While one k-tile of both operands is multiplied from shared
// memory, the next is on its way to registers.
#pragma once

#include "backends/cuda/tile/float_vector.cuh"

namespace onecu {
namespace cuda {

// A block's tile is kEdge x kEdge, and a thread accumulates kPer x kPer of it. With several teams
// of threads, each team takes every kTeams-th k, and the caller adds the teams' results.
template <int kEdge, int kPer, int kTileK, int kTeams = 1>
struct FmaMainloop {
  static constexpr int kThreadsAcross = kEdge / kPer;
  static constexpr int kTeamThreads = kThreadsAcross * kThreadsAcross;
  static constexpr int kThreads = kTeams * kTeamThreads;

  // One operand's k-tile. The padding avoids bank conflicts, and keeps the rows aligned.
  using Stage = float[kTileK][kEdge + 4];

  __device__ static int team() { return kTeams == 1 ? 0 : threadIdx.x / kTeamThreads; }
  __device__ static int row() { return thread_in_team() / kThreadsAcross * kPer; }
  __device__ static int column() { return threadIdx.x % kThreadsAcross * kPer; }

  // A loader has fetch(k_left), which reads its next k-tile into registers, with zeros from k_left
  // on, and store(stage), which writes those registers to shared memory.
  template <class LoaderA, class LoaderB>
  __device__ __forceinline__ static void run(LoaderA& a, LoaderB& b, int k, Stage& stage_a,
                                             Stage& stage_b, float (&accumulators)[kPer][kPer]) {
    a.fetch(k);
    b.fetch(k);
    for (int k_left = k; k_left > 0; k_left -= kTileK) {
      a.store(stage_a);
      b.store(stage_b);
      __syncthreads();
      a.fetch(k_left - kTileK);
      b.fetch(k_left - kTileK);
#pragma unroll
      for (int first = 0; first < kTileK; first += kTeams) {
        using Vector = FloatVector<kPer>;
        const auto from_a = *reinterpret_cast<const Vector*>(&stage_a[first + team()][row()]);
        const auto from_b = *reinterpret_cast<const Vector*>(&stage_b[first + team()][column()]);
#pragma unroll
        for (int i = 0; i < kPer * kPer; ++i) {
          accumulators[i / kPer][i % kPer] += from_a.at[i / kPer] * from_b.at[i % kPer];
        }
      }
      __syncthreads();
    }
  }

 private:
  __device__ static unsigned thread_in_team() {
    return kTeams == 1 ? threadIdx.x : threadIdx.x % kTeamThreads;
  }
};

}  // namespace cuda
}  // namespace onecu
