// A block takes a group of tiles, with a tile for every four lanes. It runs the small layers on the
// centre and the eight corners of each tile's box, which give the model, and on one of its points,
// which is the sample.
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/pruned/wgmma/fit_tiles_wgmma.h"
#include "backends/cuda/point_mlp/warpgroup_layers.cuh"
#include "backends/cuda/ptx/bulk_copy.cuh"
#include "backends/cuda/ptx/elect.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_fit {

using namespace warpgroup_layers;

constexpr int kThreads = 4 * kGroupTiles;

// Models pass through shared memory, because a lane has only four bytes of each piece.
struct alignas(128) StagedModels {
  FourModels of_warps[kThreads / 32][2];
};

union Shared {
  SmallWeights small;
  StagedModels staged;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using namespace warp_layers;

// In m0, the centre counts as much as two corners.
constexpr uint32_t kCornerShare = half_pair::splat(0.1), kCentreShare = half_pair::splat(0.2);

// The lane's word of the first eight columns of its tile's sample. Later columns are 32 words on.
__device__ __forceinline__ uint32_t* sample_words(const TileTops& tops, unsigned tile) {
  EightRows& rows = tops.slices[tile / ModelSlice::kTiles].samples[threadIdx.x / 32 % 2];
  return reinterpret_cast<uint32_t*>(&rows) + threadIdx.x % 32;
}

// A whole warp calls this, when nothing else uses `staged` any more.
__device__ __forceinline__ void store_models(const Models<1>& models, StagedModels& staged,
                                             const TileTops& tops, unsigned own_tile) {
  const int warp = warp_index(), tile = threadIdx.x % 8, k = threadIdx.x % 32 / 8;
  FourModels(&own)[2] = staged.of_warps[warp];
  const uint32_t row =
      ptx::shared_address(own[tile / 4].halves[k / 2].values[0][tile % 4 * 2 + k % 2]);
#pragma unroll
  for (int j = 0; j < kWideWidth / 8; ++j) {
    const uint32_t pairs[] = {models.rows.at(0, j), models.rows.at(1, j), models.rows.at(2, j),
                              models.rows.at(3, j)};
    ptx::stmatrix(row + j * sizeof(EightRows::values[0]), pairs);
  }
  ptx::fence_proxy_async();
  __syncwarp();
  const bool stores = ptx::elect_one();
  ModelSlice& slice = tops.slices[own_tile / ModelSlice::kTiles];
  if (stores) ptx::start_bulk_store(slice.models + warp % 2 * 2, own, sizeof own);

  float lengths = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float squares = 0;
#pragma unroll
    for (int j = 0; j < kWideWidth / 8; ++j) {
      const float2 pair = ptx::from_halves(models.rows.at(i, j));
      squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
    }
    lengths += ptx::rough_sqrt(sum_over_pairs(squares));
  }
  if (lane_pair() == 0) tops.margins[own_tile] = kTopMargin * lengths;
  if (stores) ptx::wait_until_bulk_stores_are_read();
}

// Runs the small layers on two points of each tile. read(k) gives their channel k, and
// take(h, first_column) gets half of their activations at a time.
template <class Read, class Take>
__device__ __forceinline__ void run_small_layers(const PointMlpArgs& args,
                                                 const SmallWeights& small, int number,
                                                 const Read& read, const Take& take) {
  auto narrow = small.run_first_layer<16>(args.channels, [&](int channel, float(&x)[2]) {
    const float2 both = read(channel);
    x[0] = both.x, x[1] = both.y;
  });
#pragma unroll 1
  for (int slab = 0; slab < args.depth - 3; ++slab) {
    run_slab(small.slab_address(slab), narrow.pairs[0], narrow.pairs[0]);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Activations<16, kNarrowWidth> output;
    run_slab(small.slab_address(args.depth - 3 + half), narrow.pairs[0], output.pairs[0]);
    take(output, half * kNarrowWidth);
    ptx::end_basic_block(2 * number + half);
  }
}

__device__ __forceinline__ Models<1> fit_model(const PointMlpArgs& args, const SmallWeights& small,
                                               const TileBox& box, const float* sample,
                                               const TileTops& tops, unsigned tile) {
  Models<1> models;
#pragma unroll 1
  for (int edge = 0; edge < 4; ++edge) {
    run_small_layers(
        args, small, 1, [&](int k) { return edge_ends(box, edge, k); },
        [&](const Activations<16, kNarrowWidth>& h, int first_column) {
          models.add_edge(edge, h, first_column, kCornerShare);
        });
  }
  uint32_t* const words = sample_words(tops, tile);
  run_small_layers(
      args, small, 0,
      [&](int k) {
        return float2{__ldg(box.centre + k), __ldg(sample + k * kTilePoints)};
      },
      [&](const Activations<16, kNarrowWidth>& h, int first_column) {
#pragma unroll
        for (int j = 0; j < kNarrowWidth / 8; ++j) {
          uint32_t& m0 = models.rows.at(0, first_column / 8 + j);
          m0 = ptx::fma_halves(h.at(0, j), kCentreShare, m0);
          __stcg(words + 32 * (first_column / 8 + j), h.at(1, j));
        }
      });
  return models;
}
#endif

__global__ void __launch_bounds__(kThreads, 3)
    fit_tiles_wgmma(const PointMlpArgs args, const Tiles tiles, const TileTops tops) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_fit_shared[];
  Shared& shared = wgmma_fit_shared[0];
  const unsigned tile = kGroupTiles * blockIdx.x + threadIdx.x / 4;
  const TileBox& box = tiles.boxes[tile];
  ptx::prefetch_to_l1(reinterpret_cast<const char*>(&box) + lane_pair() * 32);
  if (!start_bounding(tiles, kGroupTiles * blockIdx.x)) return;
  // A tile of padding has no points of its own.
  const float* sample = tiles.plane(min(tile, __ldg(&box.end) - 1U), 1);
  for (int k = lane_pair(); k < args.channels; k += 4)
    ptx::prefetch_to_l1(sample + k * kTilePoints);
  shared.small.load(args, __ldg(&box.cloud), kThreads, true);
  __syncthreads();
  const Models<1> models = fit_model(args, shared.small, box, sample, tops, tile);
  __syncthreads();
  store_models(models, shared.staged, tops, tile);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wgmma_fit

void fit_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileTops& tops) {
  wgmma_fit::fit_tiles_wgmma<<<tiles.capacity / kGroupTiles, wgmma_fit::kThreads,
                               sizeof(wgmma_fit::Shared), current_stream()>>>(args, tiles, tops);
  check_launch("fit_tiles_wgmma");
}

}  // namespace cuda
}  // namespace onecu
