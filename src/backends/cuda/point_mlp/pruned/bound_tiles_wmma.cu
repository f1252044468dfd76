// Step 2 of tile_bounds.h with WMMA. A block takes 32 tiles, or 16 on a card with less shared
// memory, such as Turing. Each thread runs the small layers on one corner of a tile's box.
// The models are fitted to the results, and take their
// place in shared memory. Each warp then multiplies all models by 32 channels at a time. A
// TileModel is stored row by row.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/bound_tiles_wmma.h"
#include "backends/cuda/point_mlp/pruned/tile_limits.cuh"
#include "backends/cuda/point_mlp/wmma_layers.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wmma_bound {

using namespace wmma_layers;

constexpr int kCorners = 8;

template <int kTiles>
struct alignas(128) Shared {
  __half rows[kCorners][kTiles][kTileStride];
  float patches[kCorners * kTiles / 32][16][kPatchStride];
  float margins[kTiles];
};
static_assert(sizeof(Shared<32>) <= 96 * 1024, "a V100 gives a block 96 KB");
static_assert(sizeof(Shared<16>) <= 48 * 1024, "every card gives a block 48 KB");

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
// One warp, for one tile. Row k of the model takes the place of corner k.
template <int kTiles>
__device__ __forceinline__ void fit_model(Shared<kTiles>& shared, int tile, TileModel& to) {
  float squares[4] = {};
  for (int pair = threadIdx.x % 32; pair < kWideWidth / 2; pair += 32) {
    const auto cell = [&](int row) -> __half2& {
      return reinterpret_cast<__half2*>(shared.rows[row][tile])[pair];
    };
    float2 model[4] = {};
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      const float2 h = __half22float2(cell(corner));
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const float side = (2 * corner >> k & 1) == 1 ? -1.0F : 1.0F;
        const float share = side / kCorners / (k == 0 ? 1 : kCornerDistance);
        model[k] = {fmaf(share, h.x, model[k].x), fmaf(share, h.y, model[k].y)};
      }
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const __half2 rounded = __float22half2_rn(model[k]);
      cell(k) = reinterpret_cast<__half2*>(to.pairs)[k * kWideWidth / 2 + pair] = rounded;
      const float2 m = __half22float2(rounded);
      squares[k] += m.x * m.x + m.y * m.y;
    }
  }
  float lengths = 0;
#pragma unroll
  for (float sum : squares) {
    for (int other = 1; other < 32; other *= 2) sum += __shfl_xor_sync(~0U, sum, other);
    lengths += sqrtf(sum);
  }
  if (threadIdx.x % 32 == 0) shared.margins[tile] = kModelMargin * lengths;
}

// Leaves w.m0 + |w.m1| + |w.m2| + |w.m3| of 16 tiles and 32 channels in `patch`.
template <int kTiles>
__device__ __forceinline__ void find_tops(const Shared<kTiles>& shared, int first_tile,
                                          const LastWeights& weights, float* patch) {
  WmmaAccumulator tops[2];
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const auto product = weights.multiply<1>(shared.rows[k][first_tile], kTileStride);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int e = 0; e < WmmaAccumulator::num_elements; ++e) {
        tops[i].x[e] = k == 0 ? product.at[0][i].x[e] : tops[i].x[e] + fabsf(product.at[0][i].x[e]);
      }
    }
  }
  wmma::store_matrix_sync(patch, tops[0], kPatchStride, wmma::mem_row_major);
  wmma::store_matrix_sync(patch + 16, tops[1], kPatchStride, wmma::mem_row_major);
}
#endif

template <int kTiles>
__global__ void __launch_bounds__(kCorners* kTiles)
    bound_tiles_wmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  constexpr int kThreads = kCorners * kTiles;
  extern __shared__ __align__(128) char wmma_bound_shared[];
  auto& shared = *reinterpret_cast<Shared<kTiles>*>(wmma_bound_shared);
  const int64_t first_tile = int64_t{kTiles} * blockIdx.x;
  if (!start_bounding(tiles, first_tile)) return;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, corner = threadIdx.x / kTiles;
  const TileBox& box = tiles.boxes[first_tile + threadIdx.x % kTiles];
  const int cloud = box.cloud;
  float* patch = shared.patches[warp][0];
  for_each_tile_channel(args.channels, [&](int channel) {
    float x = box.centre[channel];
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      x += (corner >> k & 1 ? kCornerDistance : -kCornerDistance) * box.reaches[k][channel];
    }
    patch[32 * channel + lane] = x;
  });
  run_small_layers(args, cloud, patch + lane, 32, shared.rows[32 * warp / kTiles][0], patch);
  __syncthreads();
  for (int tile = warp; tile < kTiles; tile += kThreads / 32) {
    fit_model(shared, tile, bounds.models[first_tile + tile]);
  }
  __syncthreads();

  const PackedLayer& last = args.layers[args.depth - 1];
  for (int channel = threadIdx.x; channel < last.out; channel += kThreads) {
    const ChannelLimits limits = ChannelLimits::load(args, bounds, cloud, channel).closed_if_zero();
    LastWeights weights;
    weights.load(last.weight_for<__half>(0) + (channel - lane) * kWideWidth);
#pragma unroll 1
    for (int first = 0; first < kTiles; first += 16) {
      find_tops(shared, first, weights, patch);
      __syncwarp();
#pragma unroll 4
      for (int i = 0; i < 16; ++i) {
        const float slack = limits.slack(patch[i * kPatchStride + lane], shared.margins[first + i]);
        bounds.slacks[(first_tile + first + i) * last.out + channel] =
            __half_as_ushort(__float2half_rz(slack));
      }
      __syncwarp();
    }
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <int kTiles>
void launch(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  allow_shared_bytes(bound_tiles_wmma<kTiles>, sizeof(Shared<kTiles>));
  const auto blocks = static_cast<unsigned>(tiles.capacity / kTiles);
  bound_tiles_wmma<kTiles><<<blocks, kCorners * kTiles, sizeof(Shared<kTiles>), current_stream()>>>(
      args, tiles, bounds);
  check_launch("bound_tiles_wmma");
}

}  // namespace wmma_bound

void bound_tiles_wmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  const bool roomy = gpu_info().shared_bytes_per_block >= sizeof(wmma_bound::Shared<32>);
  (roomy ? wmma_bound::launch<32> : wmma_bound::launch<16>)(args, tiles, bounds);
}

}  // namespace cuda
}  // namespace onecu
