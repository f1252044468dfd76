// The fused point kernel for the V100 and later: WMMA, fp16 operands, fp32 accumulators.
//
// A block's tile has 32 points for each of its warps. First, every warp runs the small layers on
// its own 32 points, in place, in a [points, 128] tile of shared memory. Then every warp takes 32
// channels of the last layer at a time, holds their weights in registers (128 registers on a V100,
// whose fragments are twice the size), and passes over the whole tile. So each fragment that is
// read from shared memory feeds two products, and the weights come from L2 once for each tile.
//
// It has its own mainloop because the activations never leave the SM. On an H100, 3-64-128-1024 on
// 64 x 16,384 points takes 0.84 ms, and 1.90 ms as three HalfLinear layers on wmma.
#include "backends/cuda/point_mlp/dense/point_mlp_max_wmma.h"
#include "backends/cuda/point_mlp/wmma_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wmma_tier {

using namespace wmma_layers;

constexpr int kBlockChannels = 1024;

template <int kWarps>
struct alignas(128) Shared {
  __half tile[32 * kWarps][kTileStride];
  float patches[kWarps][16][kPatchStride];
  float maxima[kBlockChannels];  // Each entry is used by one thread only.
};
static_assert(sizeof(Shared<8>) <= 96 * 1024, "a V100 gives a block 96 KB");
static_assert(sizeof(Shared<4>) <= 48 * 1024, "every card gives a block 48 KB");

template <int kWarps>
__global__ void __launch_bounds__(32 * kWarps) point_mlp_max_wmma(const PointMlpArgs args) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  constexpr int kThreads = 32 * kWarps;  // And rows of a tile.
  extern __shared__ __align__(128) char wmma_shared[];
  auto& shared = *reinterpret_cast<Shared<kWarps>*>(wmma_shared);
  if (is_called_off(args)) return;
  const int thread = threadIdx.x;
  const int warp_start = thread / 32 * 32;
  float* patch = shared.patches[thread / 32][0];
  const PackedLayer& last = args.layers[args.depth - 1];
  const int first_channel = blockIdx.y * kBlockChannels;
  const int channels = min(last.out - first_channel, kBlockChannels);
  const __half* last_weight = last.weight_for<__half>(0) + first_channel * kWideWidth;

  CloudRuns<kThreads> runs(args.segments);
  CloudRun run;
  while (runs.next(args.segments, run)) {
    for (int c = thread; c < channels; c += kThreads) shared.maxima[c] = -INFINITY;
    bool finite = true;
    for (int row = run.begin; row < run.end; row += kThreads) {
      const int rows = min(run.end - row, kThreads);
      if (warp_start < rows) {
        const int64_t point = row + min(thread, rows - 1);
        finite &= run_small_layers(args, run.cloud, args.points + point * args.channels, 1,
                                   shared.tile[warp_start], patch);
      }
      __syncthreads();
      for (int c = thread; c < channels; c += kThreads) {
        LastWeights weights;
        weights.load(last_weight + c / 32 * 32 * kWideWidth);
        shared.maxima[c] = fmaxf(shared.maxima[c], weights.max_over(shared.tile[0], rows, patch));
      }
      __syncthreads();
    }
    for (int c = thread; c < channels; c += kThreads) {
      merge_maximum(args, run.cloud, first_channel + c, shared.maxima[c]);
    }
    if (!finite) report_not_finite(args, run.cloud);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <int kWarps>
void launch(const PointMlpArgs& args) {
  constexpr int kThreads = 32 * kWarps;
  constexpr size_t kBytes = sizeof(Shared<kWarps>);
  const auto kernel = point_mlp_max_wmma<kWarps>;
  ONECU_CUDA_CALL(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  int resident = 0;
  ONECU_CUDA_CALL(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kThreads, kBytes));
  const dim3 blocks(
      CloudRuns<kThreads>::useful_blocks(args.segments, resident * gpu_info().multiprocessors),
      ceil_div(args.width, kBlockChannels));
  kernel<<<blocks, kThreads, kBytes, current_stream()>>>(args);
  check_launch("point_mlp_max_wmma");
}

}  // namespace wmma_tier

void point_mlp_max_wmma(const PointMlpArgs& args) {
  // The larger tile halves the weights' traffic. Turing has no room for it, and small clouds
  // would leave half of its warps idle.
  const bool fits = gpu_info().shared_bytes_per_block >= sizeof(wmma_tier::Shared<8>);
  if (fits && args.segments.rows > int64_t{128} * args.segments.count) {
    wmma_tier::launch<8>(args);
  } else {
    wmma_tier::launch<4>(args);
  }
}

}  // namespace cuda
}  // namespace onecu
