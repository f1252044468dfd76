// Step 3 of tile_bounds.h with mma.sync. A warp takes a tile through all layers by itself, as in
// warp_layers.cuh. The blocks take runs of 16 tiles round-robin. Tiles differ in their work, so a
// block's warps claim its tiles one at a time from a shared counter. Neighbouring tiles leave much
// the same channels open, so those weights stay in L1.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#include "backends/cuda/point_mlp/pruned/channel_list.cuh"
#include "backends/cuda/point_mlp/pruned/finish_tiles_mma.h"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace mma_finish {

constexpr int kWarps = 8;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
using namespace warp_layers;

constexpr int kBreakEvenPercent = 80;  // See vote_on_giving_up().
constexpr int kRunTiles = 16;
#endif

__global__ void __launch_bounds__(32 * kWarps, 1)
    finish_tiles_mma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __shared__ uint16_t lists[kWarps][kListChannels + kChannelsAhead];
  __shared__ StagedMaxima staged_maxima[kWarps];
  __shared__ int next_free_ticket;
  if (threadIdx.x == 0) next_free_ticket = 0;
  __syncthreads();
  const int lane = threadIdx.x % 32;
  const int out = args.layers[args.depth - 1].out;
  const int tile_count = tiles.state->groups * kGroupTiles;
  uint16_t* list = lists[threadIdx.x / 32];

  int next_tile;
  // Each lane loads one word of the next TileBox, or else gave_up. A load that all lanes share
  // would go to a uniform register, and the warp would wait for it at once.
  int next_box;
  const auto claim_next_tile = [&] {
    const int ticket = __shfl_sync(~0U, lane == 0 ? atomicAdd(&next_free_ticket, 1) : 0, 0);
    next_tile = (ticket / kRunTiles * gridDim.x + blockIdx.x) * kRunTiles + ticket % kRunTiles;
    if (next_tile >= tile_count) return;
    next_box =
        __ldcg(lane == 31 ? &tiles.state->gave_up
                          : reinterpret_cast<const int*>(tiles.boxes + next_tile) + lane % 8);
    ptx::prefetch_to_l1(tiles.plane(next_tile, 0) + 8 * lane);
  };
  bool voted = false;
  for (claim_next_tile(); next_tile < tile_count;) {
    if (__shfl_sync(~0U, next_box, 31) != 0) return;
    const int64_t tile = next_tile;
    const int cloud = __shfl_sync(~0U, next_box, offsetof(TileBox, cloud) / sizeof(int));
    const int end = __shfl_sync(~0U, next_box, offsetof(TileBox, end) / sizeof(int));
    claim_next_tile();
    if (tile >= end) continue;
    const auto* slacks = reinterpret_cast<const uint4*>(bounds.slacks + tile * out);
    ptx::prefetch_to_l1(bounds.models[tile].pairs + 8 * lane);
    ptx::prefetch_to_l1(slacks + min(2 * lane, out / 8 - 1));
    ptx::prefetch_to_l1(slacks + min(2 * lane + 64, out / 8 - 1));

    bool finite = true;
    unsigned longest = 0;
    const auto wide = in_two_halves<kTilePoints>([&](int from) {
      // The lane's four rows are neighbours in a plane.
      const auto read_plane = [&](int plane, float(&values)[4]) {
        const float4 four =
            __ldg(reinterpret_cast<const float4*>(tiles.plane(tile, plane) + from) + lane_row());
        memcpy(values, &four, sizeof four);
      };
      FirstLayer<kTilePoints / 2> first_layer(args.layers[0], cloud);
      float x[4], places[4];
      for_each_tile_channel(args.channels, [&](int channel) {
        read_plane(1 + channel, x);
#pragma unroll
        for (const float value : x) finite &= is_finite(value);
        first_layer.add_channel(x);
      });
      read_plane(0, places);
      const auto half = run_hidden_layers(args, cloud, first_layer, finite);
      longest = max(longest, longest_residual(half, places, bounds.models[tile]));
      return half;
    });
    const uint32_t residual = residual_limit(__reduce_max_sync(~0U, longest));
    if (!half_pair::low_is_finite(residual)) finite &= wide.finite();
    if (!finite) report_not_finite(args, cloud);

#pragma unroll 1
    for (int first = 0; first < out; first += kListChannels) {
      const int count = list_channels(slacks + first / 8, out - first, residual, list);
      if (lane == 0) count_products(bounds, 1, count);
      if (lane == 0 && !voted)
        vote_on_giving_up(tiles, count, min(out, kListChannels), kBreakEvenPercent);
      voted = true;
      run_last_layer(
          args, cloud, wide, count, [&](int i) -> unsigned { return first + list[i]; },
          staged_maxima[threadIdx.x / 32]);
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace mma_finish

void finish_tiles_mma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  mma_finish::finish_tiles_mma<<<gpu_info().multiprocessors, 32 * mma_finish::kWarps, 0,
                                 current_stream()>>>(args, tiles, bounds);
  check_launch("finish_tiles_mma");
}

}  // namespace cuda
}  // namespace onecu
