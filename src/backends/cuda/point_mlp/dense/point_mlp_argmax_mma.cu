// Finds the points that give a point MLP's maxima, by computing the same bits once more. A warp
// takes 64 points through all layers, as in warp_layers.cuh.
//
// It has its own mainloop because it must give the bits of the kernel that found the maxima.
#include "backends/cuda/point_mlp/dense/point_mlp_argmax_mma.h"
#include "backends/cuda/point_mlp/warp_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace mma_argmax {

constexpr int kWarps = 8;
constexpr int kTileRows = 64;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
using namespace warp_layers;

// The tile is the first 64 rows of `run`. Rows past its end repeat the last, which comes first.
__device__ __forceinline__ void search_tile(const PointMlpArgs& args, const CloudRun& run,
                                            unsigned* winners) {
  bool ignored = true;  // The maxima tell of that already.
  const auto wide = SmallLayers<kTileRows>::run(args, run, ignored);
  const auto first_index = static_cast<unsigned>(args.segments.first_row + run.begin + lane_row() -
                                                 args.segments.offsets[run.cloud]);
  const PackedLayer& last = args.layers[args.depth - 1];
  const int64_t row = static_cast<int64_t>(run.cloud) * args.width;
  WeightRows<kWideWidth> weights[2];
  const auto start_loading = [&](int first, int i) {
    weights[i].load({last.weight_for<uint16_t>(0),
                     static_cast<unsigned>(min(first + 8 * i + lane_row(), last.out - 1))});
  };
  start_loading(0, 0), start_loading(0, 1);
#pragma unroll 1
  for (int first = 0; first < args.width; first += 16) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = first + 8 * i + 2 * lane_pair();
      float maxima[2], products[kTileRows / 16][4];
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        maxima[c] = channel + c < args.width ? __ldg(args.maxima + row + channel + c) : NAN;
      }
      weights[i].multiply(wide, products);
      start_loading(first + 16, i);
      bool found = false;
#pragma unroll
      for (int e = 0; e < kTileRows / 4; ++e) found |= products[e / 4][e % 4] == maxima[e % 2];
      if (found) {
#pragma unroll
        for (int e = 0; e < kTileRows / 4; ++e) {
          if (products[e / 4][e % 4] != maxima[e % 2]) continue;
          atomicMin(winners + row + channel + e % 2, first_index + e / 2 * 8);
        }
      }
      __syncwarp();
    }
  }
}
#endif

__global__ void __launch_bounds__(32 * kWarps, 1)
    point_mlp_argmax_mma(const PointMlpArgs args, unsigned* winners) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  CloudRuns<kTileRows> runs(args.segments);
  for (CloudRun run; runs.next(args.segments, run);) {
    for (run.begin += threadIdx.x / 32 * kTileRows; run.begin < run.end;
         run.begin += kWarps * kTileRows) {
      search_tile(args, run, winners);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace mma_argmax

void point_mlp_argmax_mma(const PointMlpArgs& args, unsigned* winners) {
  const int blocks =
      CloudRuns<mma_argmax::kTileRows>::useful_blocks(args.segments, gpu_info().multiprocessors);
  mma_argmax::point_mlp_argmax_mma<<<blocks, 32 * mma_argmax::kWarps, 0, current_stream()>>>(
      args, winners);
  check_launch("point_mlp_argmax_mma");
}

}  // namespace cuda
}  // namespace onecu
