// Runs a chain on the real points of a slice, and multiplies only the channels that the bound
// leaves open. It is persistent, with one block on each SM. For each step of two tiles:
//
//   1. Two consumer warpgroups run the hidden layers, and measure the residuals.
//   2. They list the channels that either tile leaves open. One list for both halves the weights
//      that are gathered from L2, and is only about a sixth longer than one tile's.
//   3. The step's points are multiplied by those channels.
//
// With up to 256 inputs, shared memory holds two steps. A third warpgroup, the multiplier, then
// does part 3 of one step while the consumers work on the next. With 512, they do it themselves.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/mlp_chain/pruned/channel_tests.cuh"
#include "backends/cuda/mlp_chain/pruned/finish_chain_tiles.h"
#include "backends/cuda/mlp_chain/pruned/hidden_layers.cuh"
#include "backends/cuda/mlp_chain/pruned/open_products.cuh"
#include "backends/cuda/mlp_chain/pruned/pooled_input.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/setmaxnreg.cuh"

namespace onecu {
namespace cuda {
namespace chain_finish {

using namespace mlp_chain;

constexpr int kStepsInGroup = kGroupTiles / kStepTiles;

// The consumers come first, then the multiplier, and the producer's warpgroup is the last.
template <int kKTileCount, int kChunkWidth>
struct FinishBlock : Block<kStepTiles, kKTileCount, kChunkWidth> {
  static constexpr bool kHasMultiplier = kKTileCount <= 4;
  static constexpr int kBuffers = kHasMultiplier ? 2 : 1;
  static constexpr int kThreads = kStepThreads + (kHasMultiplier ? 256 : 128);
  static constexpr int kRegisters = kHasMultiplier ? 152 : 240, kMultiplierRegisters = 184;
};

template <class B>
struct Shared {
  StepSlot<B::kKTiles> queue[2];
  // For each turn % 2: each warp's greatest |r| squared, as bits.
  uint4 longest_residuals[2][kStepTiles];
  int open_counts[B::kBuffers];
  // For the multiplier: each buffer's cloud, which is negative after the last, and its barriers.
  int clouds[2];
  uint64_t filled[2], multiplied[2];
};

// Shared memory holds the ring's slots, the buffers, a Shared, the ring's barriers, and a list for
// each buffer. A buffer is the consumers' stashes at first, and then the step's B operand.
struct Layout {
  RingLayout ring;
  int stash_bytes;  // Of one warp.
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// With more of the channels open than this, bounding and finishing take longer than the dense
// kernel.
constexpr int kBreakEvenPercent = 45;

__device__ __forceinline__ void sync_consumers() { ptx::barrier_sync(1, kStepThreads); }

// Steps go round the slice's groups, so that a cloud's maxima have risen before its later tiles.
template <class B>
__device__ __forceinline__ void produce(const ChainArgs& args, const Tiles& tiles,
                                        const ChainSlice& slice, Shared<B>& shared,
                                        WeightRing<B::kSlotBytes> ring) {
  const volatile int& gave_up = tiles.state->gave_up;
  const int groups = gave_up != 0 ? 0 : slice.group_count(*tiles.state);
  const int last = args.stage_count - 1;
  int turn = 0;
  for (int number = blockIdx.x; number < groups * kStepsInGroup;
       number = gridDim.x + atomicAdd(slice.next_step, 1)) {
    const int first = number / groups * kStepTiles;
    const SliceGroup group = slice.groups[number % groups];
    if (first >= group.real_tiles) continue;
    shared.queue[turn % 2].wait_until_empty(turn);
    if (gave_up != 0) break;
    const TileStep step{number % groups * kGroupTiles + first,
                        min(group.real_tiles - first, kStepTiles), group.cloud};
    shared.queue[turn++ % 2].fill(step, tiles, group.first_tile + first, slice,
                                  args.stages[last].k_tiles);
    stream_weights<B>(args, last, group.cloud, ring);
  }
  shared.queue[turn % 2].wait_until_empty(turn);
  shared.queue[turn % 2].fill({0, 0, -1}, tiles, 0, slice, 1);
}

// The work of every warpgroup but the producer's.
template <class B>
struct Steps {
  const ChainArgs& args;
  const PooledLayer& layer;
  const Tiles& tiles;
  const ChainSlice& slice;
  Shared<B>& shared;
  char* const buffers;
  const int stash_bytes;
  uint16_t* const lists;

  __device__ __forceinline__ void run_consumer(WeightRing<B::kSlotBytes> ring) const {
    for (int turn = 0;; ++turn) {
      const int buffer = turn % B::kBuffers;
      const TileStep step = shared.queue[turn % 2].acquire(turn);
      if (B::kHasMultiplier)
        ptx::mbarrier_wait(ptx::shared_address(&shared.multiplied[buffer]), (turn / 2 & 1) ^ 1);
      if (threadIdx.x == 0) shared.clouds[buffer] = step.cloud, shared.open_counts[buffer] = 0;
      if (ptx::warp_uniform(step.count) == 0) return hand_over(buffer);
      fill_buffer(step, turn, ring);
      hand_over(buffer);
      if (B::kHasMultiplier) continue;
      sync_consumers();
      multiply(turn, step.cloud, warp_index() / 4, kStepTiles);
      sync_consumers();
    }
  }

  __device__ __forceinline__ void run_multiplier() const {
    for (int turn = 0;; ++turn) {
      ptx::mbarrier_wait(ptx::shared_address(&shared.filled[turn % 2]), turn / 2 & 1);
      const int cloud = ptx::warp_uniform(shared.clouds[turn % 2]);
      if (cloud < 0) return;
      multiply(turn, cloud, 0, 1);
      ptx::mbarrier_arrive(ptx::shared_address(&shared.multiplied[turn % 2]));
    }
  }

 private:
  __device__ __forceinline__ void hand_over(int buffer) const {
    if (B::kHasMultiplier) ptx::mbarrier_arrive(ptx::shared_address(&shared.filled[buffer]));
  }
  __device__ const ChainStage& last() const { return args.stages[args.stage_count - 1]; }
  __device__ char* buffer_at(int buffer) const {
    return buffers + buffer * B::kWarps * stash_bytes;
  }
  __device__ float* maxima_of(int cloud) const { return args.floats + int64_t{cloud} * args.width; }

  // Parts 1 and 2. A warpgroup without a tile must still take the weights, so it repeats the first.
  __device__ __forceinline__ void fill_buffer(const TileStep& step, int turn,
                                              WeightRing<B::kSlotBytes>& ring) const {
    const int buffer = turn % B::kBuffers;
    StepSlot<B::kKTiles>& slot = shared.queue[turn % 2];
    uint4* const longest_residuals = shared.longest_residuals[turn % 2];
    const int warp = warp_index(), own = min(warp / 4, step.count - 1), width = args.width;
    const auto tops_of = [&](int tile) {
      return slice.tops + (step.tile + tile) * last().chunks * B::kChunk;
    };
    const int line = threadIdx.x % 128 * 64;
    if (line < width) ptx::prefetch_to_l2(tops_of(own) + line);

    const float* planes = slot.planes + own * (1 + tiles.channels) * kTilePoints + wgmma_row();
    const auto read_plane = [&](int plane) {
      return float2{planes[plane * kTilePoints], planes[plane * kTilePoints + 8]};
    };
    const OperandStash stash{reinterpret_cast<uint4*>(buffer_at(buffer) + warp * stash_bytes) +
                             threadIdx.x % 32};
    stash_points(args.sources[0], stash, [&](int channel) { return read_plane(1 + channel); });
    RowState rows{{step.cloud, {}}, stash, {}, {}};
    run_hidden_layers<B>(args, rows, ring);

    const uint16_t* const tops[kStepTiles] = {tops_of(0), tops_of(step.count - 1)};
    ChannelTests tests(layer, maxima_of(step.cloud), width);
    tests.load(tops, 0);
    const int k_tiles = ptx::warp_uniform(last().k_tiles);
    const PooledInput<B::kKTiles> input(stash, k_tiles);
    const unsigned longest =
        input.longest_residual(read_plane(0), slot.models + own * k_tiles * 32);
    slot.release();
    spoil_if_not_finite(rows, longest, k_tiles, maxima_of(step.cloud), width);
    if (threadIdx.x % 32 == 0) reinterpret_cast<unsigned*>(longest_residuals)[warp] = longest;
    sync_consumers();

    input.store(buffer_at(buffer));
    const float residuals[kStepTiles] = {residual_bound(longest_residuals[0], k_tiles),
                                         residual_bound(longest_residuals[1], k_tiles)};
#pragma unroll 1
    for (int first = 0;;) {
      tests.append_open(residuals, lists + buffer * width, shared.open_counts[buffer]);
      if ((first += ChannelTests::kChannels) >= width) break;
      tests.load(tops, first);
    }
  }

  // Part 3, for warpgroup `member` of the `members` that share it.
  __device__ __forceinline__ void multiply(int turn, int cloud, int member, int members) const {
    constexpr int kPoints = kStepTiles * kTilePoints;
    const int buffer = turn % B::kBuffers, open = ptx::warp_uniform(shared.open_counts[buffer]);
    if (member == 0 && threadIdx.x % 128 == 0) {
      if (turn == 0 && slice.first_group == 0)
        vote_on_giving_up(tiles, open, args.width, kBreakEvenPercent);
      if (slice.products_made != nullptr)
        atomicAdd(slice.products_made, static_cast<unsigned long long>(kPoints * open));
    }
    OpenProducts<B::kKTiles, kPoints>(layer, ptx::warp_uniform(last().k_tiles),
                                      ptx::shared_address(buffer_at(buffer)), maxima_of(cloud))
        .run(lists + buffer * args.width, open, member * kRoundChannels, members * kRoundChannels);
  }
};
#endif

template <class B>
__global__ void __launch_bounds__(B::kThreads, 1)
    finish_chain_tiles(const ChainArgs args, const PooledLayer layer, const Tiles tiles,
                       const ChainSlice slice, const Layout layout) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char chain_finish_shared[];
  char* const buffers = chain_finish_shared + layout.ring.slots * B::kSlotBytes;
  auto& shared =
      *reinterpret_cast<Shared<B>*>(buffers + B::kBuffers * B::kWarps * layout.stash_bytes);
  char* const barriers = reinterpret_cast<char*>(&shared + 1);
  auto* const lists = reinterpret_cast<uint16_t*>(barriers + layout.ring.slots * kRingBarrierBytes);
  const WeightRing<B::kSlotBytes> ring(ptx::warp_uniform(ptx::shared_address(chain_finish_shared)),
                                       ptx::warp_uniform(ptx::shared_address(barriers)),
                                       layout.ring);
  if (threadIdx.x < 2) {
    ptx::mbarrier_init(ptx::shared_address(&shared.filled[threadIdx.x]), kStepThreads);
    ptx::mbarrier_init(ptx::shared_address(&shared.multiplied[threadIdx.x]), 128);
    shared.queue[threadIdx.x].initialize();
  }
  ring.initialize(B::kWarps);
  ptx::wait_for_earlier_kernels();
  const Steps<B> steps{args, layer, tiles, slice, shared, buffers, layout.stash_bytes, lists};
  const int warp = warp_index();
  if (warp >= B::kThreads / 32 - 4) {
    ptx::shrink_registers_to<B::kProducerRegisters>();
    if (threadIdx.x == B::kThreads - 128) produce<B>(args, tiles, slice, shared, ring);
  } else if (B::kHasMultiplier && warp >= B::kWarps) {
    ptx::grow_registers_to<B::kMultiplierRegisters>();
    steps.run_multiplier();
  } else {
    ptx::grow_registers_to<B::kRegisters>();
    steps.run_consumer(ring);
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

template <class B>
void launch(const ChainArgs& args, const PooledLayer& layer, const Tiles& tiles,
            const ChainSlice& slice) {
  constexpr size_t kMostBufferBytes =
      B::kWarps * B::kKTiles * kStashBytesPerKTile + kMostPrunedChainOutputs * sizeof(uint16_t);
  constexpr int kSlotBytes = B::kSlotBytes + kRingBarrierBytes;
  static_assert(B::kBuffers * kMostBufferBytes + sizeof(Shared<B>) + 4 * kSlotBytes <= kSharedBytes,
                "the ring needs a few slots");
  const int stash_bytes = pruned_stash_bytes<B>(args);
  const size_t other_bytes =
      B::kBuffers * (B::kWarps * stash_bytes + args.width * sizeof(uint16_t)) + sizeof(Shared<B>);
  const Layout layout{{static_cast<int>((kSharedBytes - other_bytes) / kSlotBytes), false},
                      stash_bytes};
  const auto blocks = static_cast<unsigned>(
      std::min(slice.most_groups * kStepsInGroup, gpu_info().multiprocessors));
  const Grid grid{blocks, dim3(B::kThreads), layout.ring.slots * kSlotBytes + other_bytes};
  allow_shared_bytes(finish_chain_tiles<B>, kSharedBytes);
  launch_pdl_in_graph("finish_chain_tiles", finish_chain_tiles<B>, grid, args, layer, tiles, slice,
                      layout);
}

}  // namespace chain_finish

void finish_chain_tiles(const ChainArgs& args, ChainShape shape, const PooledLayer& layer,
                        const Tiles& tiles, const ChainSlice& slice) {
  using chain_finish::FinishBlock;
  if (shape.chunk == 64) return chain_finish::launch<FinishBlock<4, 64>>(args, layer, tiles, slice);
  chain_finish::launch<FinishBlock<8, 128>>(args, layer, tiles, slice);
}

}  // namespace cuda
}  // namespace onecu
