// The fused point kernel from Ampere on: mma.sync, fp16 operands, fp32 accumulators.
//
// A warp takes a tile of 64 points through all layers by itself; see warp_layers.cuh. When tiles
// are too few to fill the card, several warps take the same one, each with a slice of the channels.
// A batch as small as one cloud of 1,024 points is cut into tiles of 16.
//
// It has its own mainloop because the activations never leave registers. On an H100, 3-64-128-1024
// on 64 x 16,384 points takes 0.70 ms, and 1.28 ms as three HalfLinear layers on mma.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/dense/point_mlp_max_mma.h"
#include "backends/cuda/point_mlp/warp_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace mma_tier {

constexpr int kWarps = 8;
constexpr int kLongTile = 64;
constexpr int kShortTile = 16;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
using namespace warp_layers;
#endif

// The last layer's channels are cut into gridDim.y * block_slices slices.
template <int kTileRows>
__global__ void __launch_bounds__(32 * kWarps, kTileRows == kShortTile ? 2 : 1)
    point_mlp_max_mma(const PointMlpArgs args, int block_slices) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __shared__ StagedMaxima staged_maxima[kWarps];
  const int warp = threadIdx.x / 32;
  const int out = args.layers[args.depth - 1].out;
  const int slices = gridDim.y * block_slices;
  const int slice = blockIdx.y * block_slices + warp % block_slices;
  const int first_channel = out / 8 * slice / slices * 8;
  const int channels = out / 8 * (slice + 1) / slices * 8 - first_channel;
  const int row_step = blockDim.x / 32 / block_slices * kTileRows;
  ptx::wait_for_earlier_kernels();
  if (channels == 0 || is_called_off(args)) return;

  CloudRuns<kTileRows> runs(args.segments);
  CloudRun run;
  // The warps take tiles round-robin, and the order carries on from one cloud to the next.
  for (int ahead = warp / block_slices * kTileRows; runs.next(args.segments, run);) {
    int row = run.begin + ahead;
    for (; row < run.end; row += row_step) {
      bool finite = true;
      const auto wide = SmallLayers<kTileRows>::run(args, {run.cloud, row, run.end}, finite);
      if (!finite || !wide.finite()) report_not_finite(args, run.cloud);
      run_last_layer(
          args, run.cloud, wide, channels,
          [&](int i) -> unsigned { return min(first_channel + i, out - 1); }, staged_maxima[warp]);
    }
    ahead = (row - run.end) / kTileRows * kTileRows;
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

void launch(const PointMlpArgs& args) {
  constexpr int kMostSlicesAcross = 8;
  const int multiprocessors = gpu_info().multiprocessors;
  const int short_tiles = CloudRuns<kShortTile>::useful_blocks(args.segments, INT32_MAX);
  if (short_tiles <= 2 * multiprocessors) {
    const int down = static_cast<int>(ceil_div(short_tiles, kWarps));
    const dim3 blocks(down, std::min(multiprocessors / down, 2 * kMostSlicesAcross));
    return launch_pdl("point_mlp_max_mma", point_mlp_max_mma<kShortTile>, {blocks, 32 * kWarps, 0},
                      args, 1);
  }
  const int tiles = CloudRuns<kLongTile>::useful_blocks(args.segments, INT32_MAX);
  const dim3 blocks(std::min(tiles, multiprocessors),
                    std::max(1, std::min(multiprocessors / tiles, kMostSlicesAcross)));
  // A slice repeats the small layers, so a lone tile gets only one warp for each tensor core.
  const int tiles_each = static_cast<int>(ceil_div(tiles, blocks.x));
  const int warps = tiles_each == 1 ? 4 : kWarps;
  const int block_slices = tiles_each <= 3 ? 4 : (tiles_each <= 12 ? 2 : 1);
  launch_pdl("point_mlp_max_mma", point_mlp_max_mma<kLongTile>, {blocks, 32 * warps, 0}, args,
             block_slices);
}

}  // namespace mma_tier

void point_mlp_max_mma(const PointMlpArgs& args) { mma_tier::launch(args); }

}  // namespace cuda
}  // namespace onecu
