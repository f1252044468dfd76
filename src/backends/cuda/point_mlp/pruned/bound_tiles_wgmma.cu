// Step 2 of tile_bounds.h with wgmma. A block is one warpgroup. It fits the models of a group of 32
// tiles, and keeps them in registers as the A operands of two products. The last layer's weights
// pass through shared memory, 64 channels at a time. An SM runs three blocks, so that one's
// products overlap the others' fitting and epilogues.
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
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_bound {

using namespace warpgroup_layers;

constexpr int kThreads = 128;
constexpr int kStageChannels = 64;
constexpr int kStageBytes = 2 * kSlabBytes;
constexpr int kStages = 2;
static_assert(4 * kGroupTiles == kThreads, "a tile for every four lanes");

struct Shared {
  char stages[kStages][kStageBytes];
  ChannelLimits limits[2][kStageChannels];
  uint64_t barriers[kStages];
  SmallWeights small;
};
static_assert(3 * (sizeof(Shared) + 1024) <= 228 * 1024, "three blocks to an SM");

__global__ void __launch_bounds__(kThreads, 3)
    bound_tiles_wgmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using namespace warp_layers;
  extern __shared__ Shared wgmma_bound_shared[];
  Shared& shared = wgmma_bound_shared[0];
  if (!start_bounding(tiles, kGroupTiles * blockIdx.x)) return;
  const int thread = threadIdx.x;
  const int64_t tile = int64_t{kGroupTiles} * blockIdx.x + thread / 4;
  const PackedLayer& last = args.layers[args.depth - 1];
  const int rounds = last.out / kStageChannels;
  const auto start_loading = [&](int round) {
    if (thread > 0 || round >= rounds) return;
    ptx::start_bulk_copy(shared.stages[round % kStages],
                         last.weight_for<char>(0) + round * kStageBytes, kStageBytes,
                         shared.barriers[round % kStages]);
  };
  const TileBox& box = tiles.boxes[tile];
  const int cloud = box.cloud;
  ptx::prefetch_to_l1(box.reaches[lane_pair() % 3]);
  for (int round = 0; round < kStages; ++round) {
    if (thread == 0) ptx::init_copy_barrier(shared.barriers[round]);
    start_loading(round);
  }
  SmallWeights& small = shared.small;
  small.load(args, cloud, kThreads, true);
  __syncthreads();

  Models<1> models;
#pragma unroll 1
  for (int edge = 0; edge < 4; ++edge) {
    auto narrow = small.run_first_layer<16>(args.channels, [&](int channel, float(&x)[2]) {
      const float2 ends = edge_ends(box, edge, channel);
      x[0] = ends.x, x[1] = ends.y;
    });
#pragma unroll 1
    for (int slab = 0; slab < args.depth - 1; ++slab) {
      Activations<16, kNarrowWidth> output;
      run_slab(small.slab_address(slab), narrow.pairs[0], output.pairs[0]);
      if (slab < args.depth - 3) narrow = output;
      if (slab == args.depth - 3) models.add_edge(edge, output);
      if (slab == args.depth - 2) models.add_edge(edge, output, 64);
    }
  }
  ChannelLimits next_limits = ChannelLimits::load(args, bounds, cloud, thread % kStageChannels);
  const float margin = models.store(0, bounds.models[tile]);

  for (auto& pairs : models.rows.pairs) ptx::pin_registers(pairs);
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    const auto weight =
        ptx::MatrixDescriptor::at(ptx::shared_address(shared.stages[round % kStages]));
    float accumulators[2][32] = {};
    ptx::wait_for_bulk_copy(shared.barriers[round % kStages], round / kStages);
    ptx::wgmma_fence();
    start_wide_product(accumulators[0], models.rows.pairs[0], weight);
    start_wide_product(accumulators[1], models.rows.pairs[1], weight);
    ptx::wgmma_commit();
    ChannelLimits* limits = shared.limits[round % 2];
    if (thread < kStageChannels) limits[thread] = next_limits.closed_if_zero();
    next_limits = ChannelLimits::load(args, bounds, cloud,
                                      (round + 1) * kStageChannels + thread % kStageChannels);
    ptx::wgmma_wait(accumulators[0]);
    ptx::pin_registers(accumulators[1]);
    __syncthreads();
    start_loading(round + kStages);
    auto* to = reinterpret_cast<uint4*>(bounds.slacks + tile * last.out + round * kStageChannels);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint4 piece;
#pragma unroll
      for (int j = 4 * half; j < 4 * half + 4; ++j) {
        const float4 both = reinterpret_cast<const float4*>(limits)[4 * j + lane_pair()];
        const auto slack = [&](int e, const ChannelLimits& channel) {
          const float top = accumulators[0][e] + fabsf(accumulators[0][e + 2]) +
                            fabsf(accumulators[1][e]) + fabsf(accumulators[1][e + 2]);
          return channel.slack(top, margin);
        };
        word(piece, j % 4) = ptx::to_halves_toward_zero(slack(4 * j, {both.x, both.y}),
                                                        slack(4 * j + 1, {both.z, both.w}));
      }
      __stcg(to + 4 * half + lane_pair(), piece);
    }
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
  const size_t bytes = sizeof(Shared) - warpgroup_layers::SmallWeights::unused_bytes(args);
  kernel<<<blocks, wgmma_bound::kThreads, bytes, current_stream()>>>(args, tiles, bounds);
  check_launch("bound_tiles_wgmma");
}

}  // namespace cuda
}  // namespace onecu
