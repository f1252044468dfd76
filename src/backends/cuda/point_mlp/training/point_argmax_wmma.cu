// point_argmax with WMMA. A warp holds the weights of 32 channels in registers for the whole
// launch. A block's eight warps pass over the same points, 64 at a time, through two buffers of
// shared memory.
//
// Which row a fragment's element belongs to differs between cards. So the low bits of each
// accumulator are replaced by the number of its strip of 16 rows. An element-wise maximum then
// keeps the strip, and the row within the strip shows when the fragment is stored.
//
// It has its own mainloop because the weights are loaded only once. On an H100, 128 to 1024
// channels on 32 x 16,384 points take 0.41 ms, and 0.77 ms with HalfLinear on wmma.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/training/argmax_keys.cuh"
#include "backends/cuda/point_mlp/training/half_pieces.cuh"
#include "backends/cuda/point_mlp/training/point_argmax_wmma.h"
#include "backends/cuda/tile/wmma_fragments.cuh"

namespace onecu {
namespace cuda {
namespace wmma_argmax {

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kBlockChannels = kWarps * kArgmaxWidthStep;
constexpr int kTileRows = 64;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
constexpr int kSteps = kMaxHalfWidth / 16;
constexpr int kSpanRows = 16 * (kLastPlace + 1);  // As many strips as those bits can number.
constexpr int kPatchStride = 20;
constexpr int kStagedStride = kMaxHalfWidth + 8;  // A fragment's rows fall in different banks.

// `maxima` covers 16 channels, and the span of rows from `first_row`.
__device__ __forceinline__ void merge_argmax(const PointArgmaxArgs& args, const CloudRun& run,
                                             int first_row, int first_channel,
                                             const WmmaAccumulator& maxima, float* patch) {
  wmma::store_matrix_sync(patch, maxima, kPatchStride, wmma::mem_row_major);
  __syncwarp();
  const int lane = threadIdx.x % 32;
  uint64_t best = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int within = lane / 16 * 8 + i;
    const float sum = patch[within * kPatchStride + lane % 16];
    const uint64_t key = argmax_key(sum, min(first_row + 16 * place_of(sum) + within, run.end - 1));
    if (key > best) best = key;
  }
  __syncwarp();
  merge_argmax(args, run.cloud, first_channel + lane % 16, best);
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

  WmmaWeights<kSteps> weights;
  const auto* own_weights =
      reinterpret_cast<const __half*>(args.weight) + (busy ? first_channel : 0) * kMaxHalfWidth;
  weights.load(own_weights);

  CloudRuns<kTileRows> runs(args.segments);
  CloudRun run;
  int buffer = 0;
  while (runs.next(args.segments, run)) {
    uint4 pieces[4];
    fetch_tile(args.x, run.begin, run.end, pieces);
    for (int span = run.begin; span < run.end; span += kSpanRows) {
      WmmaAccumulator maxima[2];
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
          const auto product = weights.multiply<2>(tiles[buffer][pair], kStagedStride);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const int strip = (row - span + pair) / 16 + i / 2;
#pragma unroll
            for (int e = 0; e < WmmaAccumulator::num_elements; ++e) {
              maxima[i % 2].x[e] =
                  fmaxf(maxima[i % 2].x[e], with_place(product.at[i / 2][i % 2].x[e], strip));
            }
          }
        }
      }
      merge_argmax(args, run, span, first_channel, maxima[0], patches[warp]);
      merge_argmax(args, run, span, first_channel + 16, maxima[1], patches[warp]);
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
  launch_pdl_in_graph("point_argmax_wmma", own::point_argmax_wmma, {blocks, dim3(own::kThreads), 0},
                      args);
}

}  // namespace cuda
}  // namespace onecu
