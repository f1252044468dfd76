// The dense point kernel with split operands; see fp16x3.h. A warp takes 32 points through all
// layers by itself. When the points are too few to fill the card, several blocks take the same
// ones, each with a slice of the last layer's channels.
//
// It has its own mainloop because the activations never leave registers.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/split/point_mlp_max_fp16x3.h"
#include "backends/cuda/point_mlp/split/split_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace split_layers {

__global__ void __launch_bounds__(32 * kSplitWarps, 1)
    point_mlp_max_fp16x3(const PointMlpArgs args) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const int out = args.layers[args.depth - 1].out;
  const int first_channel = out / 8 * blockIdx.y / gridDim.y * 8;
  const int channels = out / 8 * (blockIdx.y + 1) / gridDim.y * 8 - first_channel;
  ptx::wait_for_earlier_kernels();
  if (channels == 0 || is_called_off(args)) return;

  CloudRuns<kWarpPoints> runs(args.segments);
  CloudRun run;
  // The warps take tiles round-robin, and the order carries on from one cloud to the next.
  for (int ahead = threadIdx.x / 32 * kWarpPoints; runs.next(args.segments, run);) {
    int row = run.begin + ahead;
    for (; row < run.end; row += blockDim.x / 32 * kWarpPoints) {
      const auto read_channel = [&](int channel, float(&x)[kLanePoints]) {
#pragma unroll
        for (int i = 0; i < kLanePoints; ++i) {
          const int64_t point = min(row + lane_row() + 8 * i, run.end - 1);
          x[i] = __ldg(args.points + point * args.channels + channel);
        }
      };
      SplitActivations<kWideWidth> wide;
      if (!run_small_split_layers(args, run.cloud, read_channel, wide)) continue;
      run_last_split_layer(args, run.cloud, wide, channels,
                           [&](int i) -> unsigned { return min(first_channel + i, out - 1); });
    }
    ahead = (row - run.end) / kWarpPoints * kWarpPoints;
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace split_layers

void point_mlp_max_fp16x3(const PointMlpArgs& args) {
  using split_layers::kSplitWarps;
  constexpr int kMostSlices = 16;
  const int multiprocessors = gpu_info().multiprocessors;
  const int tiles = CloudRuns<split_layers::kWarpPoints>::useful_blocks(args.segments, INT32_MAX);
  // A slice repeats the small layers, so a small batch gets only one warp for each tensor core.
  const int warps = tiles <= 4 * multiprocessors ? 4 : kSplitWarps;
  const int down = std::min(static_cast<int>(ceil_div(tiles, warps)), multiprocessors);
  const dim3 blocks(down, std::min(multiprocessors / down, kMostSlices));
  launch_pdl("point_mlp_max_fp16x3", split_layers::point_mlp_max_fp16x3,
             {blocks, dim3(32 * warps), 0}, args);
}

}  // namespace cuda
}  // namespace onecu
