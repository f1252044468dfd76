// The last point layer of a training step: a product whose only result is each channel's winner.
// A warp holds the weights of 32 channels in registers for the whole launch, and a block's eight
// warps pass over the same points, 64 at a time, through two buffers of shared memory.
//
// Which row a fragment's element belongs to differs between cards, so the low bits of each sum are
// replaced by the number of its strip of 16 rows. An element-wise maximum then keeps the strip, and
// the row within it shows when the fragment is stored.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_argmax_wmma.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#include <mma.h>
#endif

namespace onecu {
namespace cuda {
namespace wmma_argmax {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kBlockChannels = kWarps * kArgmaxWidthStep;
constexpr int kTileRows = 64;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
namespace wmma = nvcuda::wmma;
using SumFragment = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

constexpr int kSteps = kMaxHalfWidth / 16;
constexpr int kSpanRows = 16 * (kLastPlace + 1);  // What those bits can number.
constexpr int kPatchStride = 20;
constexpr int kStagedStride = kMaxHalfWidth + 8;  // A fragment's rows fall in different banks.

// `maxima` covers 16 channels, and the span of rows from `first_row`.
__device__ __forceinline__ void merge_winners(const PointArgmaxArgs& args, const CloudRun& run,
                                              int first_row, int first_channel,
                                              const SumFragment& maxima, float* patch) {
  wmma::store_matrix_sync(patch, maxima, kPatchStride, wmma::mem_row_major);
  __syncwarp();
  const int lane = threadIdx.x % 32;
  uint64_t best = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int within = lane / 16 * 8 + i;
    const float sum = patch[within * kPatchStride + lane % 16];
    const uint64_t key = winner_key(sum, min(first_row + 16 * place_of(sum) + within, run.end - 1));
    if (key > best) best = key;
  }
  __syncwarp();
  merge_winner(args, run.cloud, first_channel + lane % 16, best);
}

// Rows past the end repeat the last one, and columns past the stride are zeros.
__device__ __forceinline__ void fetch_tile(const HalfRows& x, int first_row, int end,
                                           uint4 (&pieces)[4]) {
  const int column = threadIdx.x % 16 * 8;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = min(first_row + static_cast<int>(threadIdx.x) / 16 + 16 * i, end - 1);
    pieces[i] = column < x.stride ? __ldg(piece_at(x, row, column)) : uint4{};
  }
}
#endif

__global__ void __launch_bounds__(kThreads) point_argmax_wmma(const PointArgmaxArgs args) {
  ptx::wait_for_earlier_kernels();
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  __shared__ __align__(128) __half tiles[2][kTileRows][kStagedStride];
  __shared__ __align__(128) float patches[kWarps][16 * kPatchStride];
  const int warp = threadIdx.x / 32;
  const int first_channel = blockIdx.y * kBlockChannels + warp * kArgmaxWidthStep;
  const bool busy = first_channel < args.width;

  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> weights[2 * kSteps];
  const auto* own_weights =
      reinterpret_cast<const __half*>(args.weight) + (busy ? first_channel : 0) * kMaxHalfWidth;
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i)
    wmma::load_matrix_sync(weights[i], own_weights + i * 256, 16);

  CloudRuns<kTileRows> runs(args.segments);
  CloudRun run;
  int buffer = 0;
  while (runs.next(args.segments, run)) {
    uint4 pieces[4];
    fetch_tile(args.x, run.begin, run.end, pieces);
    for (int span = run.begin; span < run.end; span += kSpanRows) {
      SumFragment maxima[2];
      wmma::fill_fragment(maxima[0], -INFINITY);
      wmma::fill_fragment(maxima[1], -INFINITY);
      for (int row = span; row < min(span + kSpanRows, run.end); row += kTileRows, buffer ^= 1) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          *reinterpret_cast<uint4*>(
              &tiles[buffer][threadIdx.x / 16 + 16 * i][threadIdx.x % 16 * 8]) = pieces[i];
        }
        __syncthreads();
        fetch_tile(args.x, row + kTileRows, run.end, pieces);
        if (!busy) continue;
#pragma unroll
        for (int pair = 0; pair < kTileRows; pair += 32) {
          SumFragment sums[4];  // Two strips by two groups of channels.
#pragma unroll
          for (auto& fragment : sums) wmma::fill_fragment(fragment, 0.0F);
#pragma unroll
          for (int i = 0; i < 2 * kSteps; ++i) {
            const int step = i / 2, strip = i % 2;
            wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> points;
            wmma::load_matrix_sync(points, &tiles[buffer][pair + 16 * strip][16 * step],
                                   kStagedStride);
            wmma::mma_sync(sums[2 * strip], points, weights[step], sums[2 * strip]);
            wmma::mma_sync(sums[2 * strip + 1], points, weights[kSteps + step],
                           sums[2 * strip + 1]);
          }
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const int strip = (row - span + pair) / 16 + i / 2;
#pragma unroll
            for (int e = 0; e < SumFragment::num_elements; ++e) {
              maxima[i % 2].x[e] = fmaxf(maxima[i % 2].x[e], with_place(sums[i].x[e], strip));
            }
          }
        }
      }
      merge_winners(args, run, span, first_channel, maxima[0], patches[warp]);
      merge_winners(args, run, span, first_channel + 16, maxima[1], patches[warp]);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wmma_argmax

void point_argmax_wmma(const PointArgmaxArgs& args) {
  namespace own = wmma_argmax;
  int resident = 0;
  ONECU_CUDA_CALL(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, own::point_argmax_wmma,
                                                                own::kThreads, 0));
  const int groups = static_cast<int>(ceil_div(args.width, own::kBlockChannels));
  const int room = std::max(resident * gpu_info().multiprocessors / groups, 1);
  const dim3 blocks(CloudRuns<own::kTileRows>::useful_blocks(args.segments, room), groups);
  launch_chained("point_argmax_wmma", own::point_argmax_wmma, {blocks, dim3(own::kThreads), 0},
                 args);
}

}  // namespace cuda
}  // namespace onecu
