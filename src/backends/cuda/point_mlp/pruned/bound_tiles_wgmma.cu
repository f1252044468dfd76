// Step 2 of tile_bounds.h with wgmma. A block is one warpgroup. It fits the models of a group of 32
// tiles, and keeps them in registers as the A operands of two products. The last layer's weights
// pass through shared memory, 64 channels in each round. One product runs while the other's result
// is read, and an SM has three blocks, so that the products also overlap the others' fitting.
//
// Slacks are stored in the order of the accumulators: of every 32 channels, piece t (16 bytes)
// holds channels 2t and 2t + 1 of each eight.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/bound_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/tile_models.cuh"
#include "backends/cuda/point_mlp/warpgroup_layers.cuh"
#include "backends/cuda/ptx/bulk_copy.cuh"
#include "backends/cuda/ptx/elect.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_bound {

using namespace warpgroup_layers;

constexpr int kThreads = 128;
[[gnu::unused]] constexpr int kRoundChannels = 64;
constexpr int kStageBytes = 2 * kSlabBytes;
constexpr int kStages = 3;
constexpr int kLimitChannels = 1024;  // The limits of so many are in shared memory at a time.
static_assert(4 * kGroupTiles == kThreads, "a tile for every four lanes");

// The small layers' weights first take the place of the last stage and the limits.
struct alignas(1024) Shared {
  uint64_t barriers[kStages];
  union {
    struct {
      alignas(1024) char stages[kStages][kStageBytes];
      ChannelLimits limits[kLimitChannels];
    } rounds;
    struct {
      char first_stages[kStages - 1][kStageBytes];
      SmallWeights small;
    } fit;
  };
};
static_assert(3 * (sizeof(Shared) + 1024) <= 228 * 1024, "three blocks to an SM");

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using namespace warp_layers;

__device__ __forceinline__ Models<1> fit_models(const PointMlpArgs& args, const SmallWeights& small,
                                                const TileBox& box) {
  Models<1> models;
#pragma unroll 1
  for (int edge = 0; edge < 4; ++edge) {
    auto narrow = small.run_first_layer<16>(args.channels, [&](int channel, float(&x)[2]) {
      const float2 ends = edge_ends(box, edge, channel);
      x[0] = ends.x, x[1] = ends.y;
    });
#pragma unroll 1
    for (int slab = 0; slab < args.depth - 3; ++slab) {
      run_slab(small.slab_address(slab), narrow.pairs[0], narrow.pairs[0]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Activations<16, kNarrowWidth> output;
      run_slab(small.slab_address(args.depth - 3 + half), narrow.pairs[0], output.pairs[0]);
      models.add_edge(edge, output, half * kNarrowWidth);
      ptx::end_basic_block(half);
    }
  }
  return models;
}

// Stores the models of two neighbouring tiles as a B operand, whose row n has the four values of
// column n of each. It returns the margin of the lane's tile.
__device__ __forceinline__ float store_models(const Models<1>& model, TileModel* two_models) {
  // The lanes of the first tile store the even columns, and those of the second the odd ones.
  const bool is_second = lane_row() % 2 == 1;
  const uint32_t kept = is_second ? 0x7632 : 0x5410, sent = is_second ? 0x5410 : 0x7632;
  uint4* const rows = reinterpret_cast<uint4*>(two_models) + 2 * lane_pair() + lane_row() % 2;
  float squares[4] = {};
#pragma unroll
  for (int j = 0; j < kWideWidth / 8; ++j) {
    uint4 row;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t low = model.rows.at(2 * i, j), high = model.rows.at(2 * i + 1, j);
      const uint32_t own = __byte_perm(low, high, kept);
      const uint32_t other = __shfl_xor_sync(~0U, __byte_perm(low, high, sent), 4);
      word(row, i) = is_second ? other : own;
      word(row, 2 + i) = is_second ? own : other;
    }
    __stcg(rows + 8 * j, row);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const float2 pair = ptx::from_halves(model.rows.at(k, j));
      squares[k] = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares[k]));
    }
  }
  float lengths = 0;
#pragma unroll
  for (const float sum : squares) lengths += ptx::rough_sqrt(sum_over_pairs(sum));
  return kModelMargin * lengths;
}

// `tops` and `limits` are of one round's channels.
__device__ __forceinline__ void store_slacks(const float (&tops)[16], const ChannelLimits* limits,
                                             float margin, uint16_t* slacks) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    uint4 piece;
#pragma unroll
    for (int j = 4 * half; j < 4 * half + 4; ++j) {
      const float4 both = reinterpret_cast<const float4*>(limits)[4 * j + lane_pair()];
      const ChannelLimits even{both.x, both.y}, odd{both.z, both.w};
      word(piece, j % 4) = ptx::to_halves_toward_zero(even.slack(tops[2 * j], margin),
                                                      odd.slack(tops[2 * j + 1], margin));
    }
    __stcg(reinterpret_cast<uint4*>(slacks) + 4 * half + lane_pair(), piece);
  }
}
#endif

__global__ void __launch_bounds__(kThreads, 3)
    bound_tiles_wgmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_bound_shared[];
  Shared& shared = wgmma_bound_shared[0];
  const int64_t tile = int64_t{kGroupTiles} * blockIdx.x + threadIdx.x / 4;
  const TileBox& box = tiles.boxes[tile];
  ptx::prefetch_to_l1(reinterpret_cast<const char*>(&box) + lane_pair() % 3 * 32);
  if (!start_bounding(tiles, kGroupTiles * blockIdx.x)) return;
  const PackedLayer& last = args.layers[args.depth - 1];
  const unsigned rounds = last.out / kRoundChannels;
  const bool copies = warp_index() == blockIdx.x % 4;
  const auto start_loading = [&](unsigned round) {
    if (round >= rounds || !copies || !ptx::elect_one()) return;
    ptx::start_bulk_copy(shared.rounds.stages[round % kStages],
                         last.weight_for<char>(0) + round * kStageBytes, kStageBytes,
                         shared.barriers[round % kStages]);
  };
  const int cloud = box.cloud;
  if (copies && ptx::elect_one()) {
    for (uint64_t& barrier : shared.barriers) ptx::init_copy_barrier(barrier);
  }
  for (int round = 0; round < kStages - 1; ++round) start_loading(round);
  shared.fit.small.load(args, cloud, kThreads, true);
  __syncthreads();
  Models<1> models = fit_models(args, shared.fit.small, box);
  const auto load_limits = [&](unsigned first_round) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kLimitChannels; i += kThreads) {
      const int channel = first_round * kRoundChannels + i + threadIdx.x;
      shared.rounds.limits[i + threadIdx.x] =
          ChannelLimits::load(args, bounds, cloud, channel).closed_if_zero();
    }
  };
  load_limits(0);
  start_loading(kStages - 1);
  const float margin = store_models(models, bounds.models + (tile & ~1));
  for (auto& pairs : models.rows.pairs) ptx::pin_registers(pairs);

  // The first product has the rows m0 and m1, and the second has m2 and m3.
  float products[2][32] = {};
  const auto start_product = [&](int index, unsigned round) {
    if (index == 0) ptx::wait_for_bulk_copy(shared.barriers[round % kStages], round / kStages);
    ptx::pin_registers(products[index]);
    ptx::wgmma_fence();
    start_wide_product(
        products[index], models.rows.pairs[index],
        ptx::MatrixDescriptor::at(ptx::shared_address(shared.rounds.stages[round % kStages])));
    ptx::wgmma_commit();
  };
  start_product(0, 0);
  ptx::wgmma_wait(products[0]);
#pragma unroll 1
  for (unsigned round = 0; round < rounds; ++round) {
    constexpr int kLimitRounds = kLimitChannels / kRoundChannels;
    if (round % kLimitRounds == 0 && round > 0) load_limits(round);
    start_product(1, round);
    float tops[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      tops[i] = products[0][i / 2 * 4 + i % 2] + fabsf(products[0][i / 2 * 4 + i % 2 + 2]);
    }
    ptx::pin_registers(tops);
    if (round + 1 < rounds) {
      start_product(0, round + 1);
      ptx::wgmma_wait_for_earlier();
    } else {
      ptx::wgmma_wait();
    }
    ptx::pin_registers(products[1]);
    __syncthreads();
    start_loading(round + kStages);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      tops[i] += fabsf(products[1][i / 2 * 4 + i % 2]);
      tops[i] += fabsf(products[1][i / 2 * 4 + i % 2 + 2]);
    }
    store_slacks(tops, shared.rounds.limits + round % kLimitRounds * kRoundChannels, margin,
                 bounds.slacks + tile * last.out + round * kRoundChannels);
    ptx::end_basic_block(2);
    ptx::wgmma_wait(products[0]);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wgmma_bound

void bound_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  using wgmma_bound::Shared;
  const auto kernel = wgmma_bound::bound_tiles_wgmma;
  allow_shared_bytes(kernel, sizeof(Shared));
  const auto blocks = static_cast<unsigned>(Tiles::most_tiles(args.segments) / kGroupTiles);
  kernel<<<blocks, wgmma_bound::kThreads, sizeof(Shared), current_stream()>>>(args, tiles, bounds);
  check_launch("bound_tiles_wgmma");
}

}  // namespace cuda
}  // namespace onecu
