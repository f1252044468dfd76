// Step 3 of tile_bounds.h with split operands; see fp16x3.h. A warp takes half a tile through all
// layers by itself, and opens channels for that half alone. The blocks take runs of tiles
// round-robin, and a block's warps claim their halves from a shared counter.
//
// The slacks bound the product of the high parts. The two other products get a margin here, so that
// the maxima have the bits of point_mlp_max_fp16x3. For that, it also has its own mainloop.
#include "backends/cuda/point_mlp/pruned/bound_tiles_mma.h"
#include "backends/cuda/point_mlp/pruned/channel_list.cuh"
#include "backends/cuda/point_mlp/split/finish_tiles_fp16x3.h"
#include "backends/cuda/point_mlp/split/split_layers.cuh"
#include "backends/cuda/tile/warp_reductions.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace split_layers {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
constexpr int kTileParts = kTilePoints / kWarpPoints;
constexpr int kRunParts = 16 * kTileParts;
constexpr int kSplitBreakEvenPercent = 80;  // See vote_on_giving_up().

// A low part is at most 2^-11 of its high part, so the two small products add at most 2^-10 |w|
// |h|. Here |h| is at most |r| plus the summed lengths of the model's four rows, and that sum is at
// most twice the length of the whole model. kLengthMargin covers the share of |r|.
constexpr float kLowPartsMargin = 1.05F * 2 / 1024;

// Returns that margin in both halves of a pair.
__device__ __forceinline__ uint32_t margin_for_low_parts(const TileModel& model) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 4 * kWideWidth / 2; i += 32) {
    const float2 pair = ptx::from_halves(__ldg(model.pairs + i + threadIdx.x % 32));
    squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
  }
  const float margin = kLowPartsMargin * ptx::rough_sqrt(sum_among_lanes<32>(squares));
  return to_halves(margin, margin);
}
#endif

__global__ void __launch_bounds__(32 * kSplitWarps, 1)
    finish_tiles_fp16x3(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __shared__ uint16_t lists[kSplitWarps][kListChannels + kChannelsAhead];
  __shared__ int next_free_ticket;
  if (threadIdx.x == 0) next_free_ticket = 0;
  __syncthreads();
  const int lane = threadIdx.x % 32;
  const int out = args.layers[args.depth - 1].out;
  const int tile_count = tiles.state->groups * kGroupTiles;
  uint16_t* list = lists[threadIdx.x / 32];

  for (bool voted = false;;) {
    const int ticket = __shfl_sync(~0U, lane == 0 ? atomicAdd(&next_free_ticket, 1) : 0, 0);
    const int part = (ticket / kRunParts * gridDim.x + blockIdx.x) * kRunParts + ticket % kRunParts;
    const int tile = part / kTileParts;
    if (tile >= tile_count) return;
    const float* planes = tiles.plane(tile, 0) + part % kTileParts * kWarpPoints;
    const auto* slacks = reinterpret_cast<const uint4*>(bounds.slacks + int64_t{tile} * out);
    const int cloud = __ldg(&tiles.boxes[tile].cloud), end = __ldg(&tiles.boxes[tile].end);
    ptx::prefetch_to_l1(planes + min(lane / 4, args.channels) * kTilePoints + lane % 4 * 8);
    if (__any_sync(~0U, __ldcg(&tiles.state->gave_up) != 0)) return;
    if (tile >= end) continue;
    ptx::prefetch_to_l1(bounds.models[tile].pairs + 8 * lane);
    ptx::prefetch_to_l1(slacks + min(2 * lane, out / 8 - 1));
    ptx::prefetch_to_l1(slacks + min(2 * lane + 64, out / 8 - 1));

    // The lane's four rows are neighbours in a plane.
    const auto read_plane = [&](int plane, float(&values)[kLanePoints]) {
      const float4 four =
          __ldg(reinterpret_cast<const float4*>(planes + plane * kTilePoints) + lane_row());
      memcpy(values, &four, sizeof four);
    };
    const auto read_channel = [&](int channel, float(&x)[kLanePoints]) {
      read_plane(1 + channel, x);
    };
    SplitActivations<kWideWidth> wide;
    if (!run_small_split_layers(args, cloud, read_channel, wide)) continue;
    float places[kLanePoints];
    read_plane(0, places);
    const unsigned longest = longest_residual(wide.high, places, bounds.models[tile]);
    const uint32_t limit = ptx::fma_halves(residual_limit(__reduce_max_sync(~0U, longest)), kOne,
                                           margin_for_low_parts(bounds.models[tile]));

#pragma unroll 1
    for (int first = 0; first < out; first += kListChannels) {
      const int count = list_channels(slacks + first / 8, out - first, limit, list);
      if (lane == 0 && bounds.products_made != nullptr) {
        atomicAdd(bounds.products_made, static_cast<unsigned long long>(kWarpPoints * count));
      }
      if (lane == 0 && !voted) {
        vote_on_giving_up(tiles, count, min(out, kListChannels), kSplitBreakEvenPercent);
      }
      voted = true;
      run_last_split_layer(args, cloud, wide, count,
                           [&](int i) -> unsigned { return first + list[i]; });
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace split_layers

void bound_tiles_fp16x3(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  bound_tiles_mma_with_biases(args, tiles, bounds, split_layers::bias_offset(1));
}

void finish_tiles_fp16x3(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  split_layers::finish_tiles_fp16x3<<<gpu_info().multiprocessors, 32 * split_layers::kSplitWarps, 0,
                                      current_stream()>>>(args, tiles, bounds);
  check_launch("finish_tiles_fp16x3");
}

}  // namespace cuda
}  // namespace onecu
