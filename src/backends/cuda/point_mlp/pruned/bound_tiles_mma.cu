// Step 2 of tile_bounds.h with mma.sync. A warp fits the models of 16 tiles, and keeps them in
// registers as the A operand. The last layer's weights pass through shared memory, 32 channels at a
// time, for all of the block's warps.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#include "backends/cuda/point_mlp/pruned/bound_tiles_mma.h"
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace mma_bound {

constexpr int kWarps = 4;
constexpr int kWarpTiles = 16;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
using namespace warp_layers;

// The lane's tiles are boxes[0] and boxes[8].
__device__ __forceinline__ Models<2> make_models(const PointMlpArgs& args, int cloud,
                                                 const TileBox* boxes, int bias_offset) {
  Models<2> models;
#pragma unroll 1
  for (int edge = 0; edge < 4; ++edge) {
    FirstLayer<2 * kWarpTiles> first(args.layers[0], cloud, bias_offset);
    for_each_tile_channel(args.channels, [&](int k) {
      const float2 upper = edge_ends(boxes[0], edge, k), lower = edge_ends(boxes[8], edge, k);
      first.add_channel({upper.x, upper.y, lower.x, lower.y});
    });
    bool ignored = true;  // Corners are not points of the cloud, so they may overflow.
    models.add_edge(edge, run_hidden_layers(args, cloud, first, ignored, bias_offset));
  }
  return models;
}
#endif

__global__ void __launch_bounds__(32 * kWarps, 2)
    bound_tiles_mma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds,
                    int bias_stride) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr int kStagePieces = 32 * kWideWidth / 8;  // The weights of 32 channels.
  __shared__ uint4 stages[2][kStagePieces];
  const int tile_count = tiles.state->groups * kGroupTiles;
  if (!start_bounding(tiles, blockIdx.x * kWarps * kWarpTiles)) return;
  // A warp past the last tile repeats the last warp's work, and writes the same values.
  const int64_t first_tile =
      min(static_cast<int>(blockIdx.x * kWarps + threadIdx.x / 32) * kWarpTiles,
          tile_count - kWarpTiles);
  const PackedLayer& last = args.layers[args.depth - 1];
  const auto start_loading = [&](int first) {
#pragma unroll
    for (int i = 0; i < kStagePieces; i += 32 * kWarps) {
      ptx::cp_async(ptx::shared_address(&stages[first / 32 % 2][i + threadIdx.x]),
                    last.weight_for<uint4>(0) + first / 32 * kStagePieces + i + threadIdx.x);
    }
  };
  start_loading(0);

  const int cloud = tiles.boxes[first_tile].cloud;
  const int64_t own_tile = first_tile + lane_row();
  const Models<2> models = make_models(args, cloud, tiles.boxes + own_tile, cloud * bias_stride);
  const float margins[2] = {models.store(0, bounds.models[own_tile]),
                            models.store(1, bounds.models[own_tile + 8])};

  ChannelLimits next_limits = ChannelLimits::load(args, bounds, cloud, threadIdx.x % 32);
#pragma unroll 1
  for (int first = 0; first < last.out; first += 32) {
    ptx::cp_async_wait_all();
    __syncthreads();
    if (first + 32 < last.out) start_loading(first + 32);
    const ChannelLimits own_limits = next_limits.closed_if_zero();
    next_limits = ChannelLimits::load(args, bounds, cloud, first + 32 + threadIdx.x % 32);
    uint4 slacks[2];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      // Product j takes channels 2j and 2j + 1 of every eight, so that a lane gets eight in a row.
      const uint4* row =
          stages[first / 32 % 2] + (lane_row() / 2 * 8 + 2 * j + lane_row() % 2) * (kWideWidth / 8);
      WeightRows<kWideWidth> weights;
#pragma unroll
      for (int i = 0; i < kWideWidth / 32; ++i)
        weights.pieces[i] = row[(i ^ lane_row() % 2) * 4 + lane_pair()];
      float accumulators[4][4];
      weights.multiply(models.rows, accumulators);
      float slack[4];
#pragma unroll
      for (int column = 0; column < 2; ++column) {
        const int owner = 8 * lane_pair() + 2 * j + column;
        const ChannelLimits limits{__shfl_sync(~0U, own_limits.floor, owner),
                                   __shfl_sync(~0U, own_limits.inverse_norm, owner)};
#pragma unroll
        for (int e = column; e < 4; e += 2) {
          const float top = accumulators[0][e] + fabsf(accumulators[1][e]) +
                            fabsf(accumulators[2][e]) + fabsf(accumulators[3][e]);
          slack[e] = limits.slack(top, margins[e / 2]);
        }
      }
      word(slacks[0], j) = ptx::to_halves_toward_zero(slack[0], slack[1]);
      word(slacks[1], j) = ptx::to_halves_toward_zero(slack[2], slack[3]);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      __stcg(reinterpret_cast<uint4*>(bounds.slacks + (own_tile + 8 * i) * last.out + first) +
                 lane_pair(),
             slacks[i]);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace mma_bound

void bound_tiles_mma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  bound_tiles_mma_with_biases(args, tiles, bounds, 0);
}

void bound_tiles_mma_with_biases(const PointMlpArgs& args, const Tiles& tiles,
                                 const TileBounds& bounds, int bias_stride) {
  using mma_bound::kWarps;
  const auto blocks =
      static_cast<unsigned>(ceil_div(tiles.capacity, kWarps * mma_bound::kWarpTiles));
  mma_bound::bound_tiles_mma<<<blocks, 32 * kWarps, 0, current_stream()>>>(args, tiles, bounds,
                                                                           bias_stride);
  check_launch("bound_tiles_mma");
}

}  // namespace cuda
}  // namespace onecu
