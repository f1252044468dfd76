// Step 3 of tile_bounds.h with wgmma. A block takes an equal, contiguous share of the tiles, and
// its four warpgroups claim them from a shared counter, two for each step. Two warps have each
// tile's points. In a step, a warpgroup
//
//   - runs the small layers, and leaves the result in shared memory as a B operand,
//   - measures the residual, and lists the open channels,
//   - and multiplies by those, 64 in each round; see open_channels.cuh. Neighbouring tiles leave
//     much the same channels open, so most of those weights come from L1.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/finish_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/open_channels.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_finish {

using namespace warpgroup_layers;

constexpr int kWarpgroups = 4;
constexpr int kThreads = 128 * kWarpgroups;
constexpr int kBlocksPerSm = 2;  // They run in two waves, which evens out unequal shares.
constexpr int kStepTiles = 2;
constexpr int kTileBytes = 2 * kSlabBytes;
[[gnu::unused]] constexpr int kBreakEvenPercent = 45;  // See vote_on_giving_up().

struct alignas(1024) WarpgroupShared {
  char tiles[kStepTiles][kTileBytes];
  // A B operand without a swizzle. For each of the 128 columns of h, it has each tile's model.
  uint2 models[kWideWidth][kStepTiles];
  uint16_t lists[kStepTiles][kBlockChannels];
};

// What the warps of a warpgroup tell each other.
struct alignas(16) WarpgroupState {
  unsigned longest_residuals[4];  // Each warp's greatest |r| squared, as bits.
  int open_counts[kStepTiles];
  int next_step;
};

// After the slabs that the model uses come the planes of each warp's points.
struct Shared {
  WarpgroupShared warpgroups[kWarpgroups];
  BlockMaxima maxima;
  WarpgroupState states[kWarpgroups];
  int next_free_step;
  SmallWeights small;

  ONECU_HOST_DEVICE static size_t bytes_before_planes(const PointMlpArgs& args, int warp) {
    return sizeof(Shared) - SmallWeights::unused_bytes(args) +
           warp * (1 + args.channels) * 16 * kStepTiles * sizeof(float);
  }
};
static_assert(sizeof(Shared) + kWarpgroups * kStepTiles * (1 + kMostTileChannels) * kTilePoints *
                                   sizeof(float) <=
                  227 * 1024,
              "a block has 227 KB of shared memory");

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using namespace warp_layers;

class Warpgroup {
  static constexpr int kTileWarps = 4 / kStepTiles;
  static constexpr int kWarpRows = kTilePoints / kTileWarps;
  static constexpr int kLaneRows = kWarpRows / 8;

 public:
  __device__ Warpgroup(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds,
                       Shared& shared)
      : args_(args),
        tiles_(tiles),
        bounds_(bounds),
        shared_(shared),
        index_(warpgroup_index()),
        warp_(warp_index() % 4),
        own_(shared.warpgroups[index_]),
        state_(shared.states[index_]) {}

  __device__ int first_step(int begin) const { return begin + kStepTiles * index_; }

  // Starts to copy the warp's points, and its part of their model. A step is named by its first
  // tile.
  __device__ __forceinline__ void start_loading(int step, int end) const {
    if (step >= end) return;
    const unsigned tile = min(step + slot(), end - 1);
    constexpr int kPlanePieces = kWarpRows / 4;
    const float* from =
        tiles_.plane(tile, lane() / kPlanePieces) + kWarpRows * part() + lane() % kPlanePieces * 4;
#pragma unroll
    for (int i = 0; i < kStepTiles; ++i) {
      if (32 * i + lane() >= (1 + args_.channels) * kPlanePieces) continue;
      ptx::cp_async(ptx::shared_address(planes() + 128 * i + 4 * lane()),
                    from + i * 32 / kPlanePieces * kTilePoints);
    }
#pragma unroll
    for (int i = 0; i < kStepTiles; ++i) {
      const int column = (kStepTiles * part() + i) * 32 + lane();
      ptx::cp_async_eight(ptx::shared_address(&own_.models[column][slot()]),
                          bounds_.models[tile].pairs + 2 * column);
    }
    ptx::prefetch_to_l2(slacks_of(tile));
  }

  // Works through the tiles from `begin` up to `end`, together with the other warpgroups.
  __device__ __forceinline__ void finish_run(int cloud, int begin, int end, bool votes) {
    bool finite = true;
#pragma unroll 1
    for (int step = first_step(begin); step < end;) {
      // A warp past the end repeats the last tile, and lists no channel.
      uint4 slacks[kStepTiles];
      const auto load_slacks = [&] {
#pragma unroll
        for (int i = 0; i < kStepTiles; ++i) {
          slacks[i] = ptx::load_past_l1(slacks_of(min(step + slot(), end - 1)) + 4 * i);
        }
      };
      const int gave_up = thread() == 0 ? __ldcg(&tiles_.state->gave_up) : 0;
      auto narrow = run_narrow_layers(finite);
      const uint32_t slab = shared_.small.slab_address(args_.depth - 3);
      sync();  // After this, no warp still reads the earlier tiles, and the models are there.
      const unsigned longest = __reduce_max_sync(~0U, run_wide_layer(narrow, slab, load_slacks));
      if (lane() == 0) state_.longest_residuals[warp_] = longest;
      if (thread() == 0) {
        state_.open_counts[0] = state_.open_counts[1] = 0;
        state_.next_step =
            gave_up != 0 ? end : ptx::add_to_shared(shared_.next_free_step, kStepTiles);
      }
      ptx::fence_proxy_async();
      sync();
      // The activations need no test of their own while r is finite, since r is computed from them.
      if (longest >= __float_as_uint(INFINITY)) finite &= stored_tile_is_finite();
      const int next_step = state_.next_step;
      if (step + slot() < end) list_channels(slacks);
      sync();
      const int2 counts = *reinterpret_cast<const int2*>(state_.open_counts);
      multiply_listed(counts, [&] {
        start_loading(next_step, end);
        if (thread() != 0) return;
        count_products(bounds_, 1, counts.x + counts.y);
        if (votes && step == first_step(begin)) {
          vote_on_giving_up(tiles_, counts.x, channels(), kBreakEvenPercent);
        }
      });
      step = ptx::warp_uniform(next_step);
    }
    if (!finite) report_not_finite(args_, cloud);
  }

 private:
  __device__ static int thread() { return threadIdx.x % 128; }
  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ static int first_channel() { return kBlockChannels * blockIdx.z; }
  __device__ int channels() const { return min(args_.width - first_channel(), kBlockChannels); }
  // Which tile of a step the warp works on, and which part of its points and channels.
  __device__ int slot() const { return warp_ / kTileWarps; }
  __device__ int part() const { return warp_ % kTileWarps; }
  __device__ void sync() const { ptx::barrier_sync(1 + index_, 128); }

  __device__ float* planes() const {
    return reinterpret_cast<float*>(reinterpret_cast<char*>(&shared_) +
                                    Shared::bytes_before_planes(args_, 4 * index_ + warp_));
  }

  // Four lanes list the 32 * kStepTiles channels from this one.
  __device__ int first_to_list() const { return (8 * part() + lane_row()) * 32 * kStepTiles; }

  __device__ const uint4* slacks_of(unsigned tile) const {
    const unsigned out = bounds_.slack_stride;
    const unsigned first =
        min(static_cast<unsigned>(first_channel() + first_to_list()), out - 32 * kStepTiles);
    return reinterpret_cast<const uint4*>(bounds_.slacks +
                                          (uint64_t{tile} * out + (first + 8 * lane_pair())));
  }

  // The lane's rows are neighbours in a plane.
  __device__ __forceinline__ void read_plane(int plane, float (&values)[kLaneRows]) const {
    struct alignas(sizeof values) Rows {
      float values[kLaneRows];
    };
    const Rows rows = reinterpret_cast<const Rows*>(planes() + plane * kWarpRows)[lane_row()];
    memcpy(values, &rows, sizeof values);
  }

  __device__ __forceinline__ Activations<kWarpRows, kNarrowWidth> run_narrow_layers(
      bool& finite) const {
    ptx::cp_async_wait_all();
    __syncwarp();
    auto narrow = shared_.small.run_first_layer<kWarpRows>(args_.channels,
                                                           [&](int channel, float(&x)[kLaneRows]) {
                                                             read_plane(1 + channel, x);
#pragma unroll
                                                             for (const float value : x)
                                                               finite &= is_finite(value);
                                                           });
    finite &= narrow.finite();
#pragma unroll 1
    for (int slab = 0; slab < args_.depth - 3; ++slab) {
      const uint32_t address = shared_.small.slab_address(slab);
#pragma unroll
      for (int i = 0; i < kStepTiles; ++i) {
        run_slab(address, narrow.pairs[i], narrow.pairs[i]);
        if (i + 1 < kStepTiles) ptx::end_basic_block(10);
      }
      finite &= narrow.finite();
    }
    ptx::fence_proxy_async();  // For the models.
    return narrow;
  }

  // Leaves the warp's rows of h in shared memory, 16 points and 64 channels at a time. Along with
  // each such piece, the tensor cores turn the one before into its residual, by adding
  // (-1, p1, p2, p3) times the model. Returns the bits of the greatest |r| squared of some rows. It
  // calls load_more() near the end, when registers have come free.
  template <class Load>
  __device__ __forceinline__ unsigned run_wide_layer(Activations<kWarpRows, kNarrowWidth>& narrow,
                                                     uint32_t slab, const Load& load_more) const {
    constexpr int kPieces = 2 * kStepTiles;
    float place_words[kLaneRows];
    read_plane(0, place_words);
    const uint32_t rows = ptx::shared_address(own_.tiles[slot()]) +
                          (kWarpRows * part() + lane() % 16) * kSwizzledRowBytes;
    const BiasOperand ones;
    uint32_t pairs[16], squares[kLaneRows] = {};
#pragma unroll
    for (int piece = 0; piece <= kPieces; ++piece) {
      const int last = piece - 1;
      float accumulators[32];
      uint32_t factors[4] = {};
      if (last >= 0) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const uint32_t pair = place_factors(__float_as_uint(place_words[last / 2 * 2 + i]));
          factors[i] = lane_pair() / 2 == slot() ? pair : 0;
        }
        ptx::pin_registers(factors);
      }
      if (piece < kPieces) ptx::pin_registers(narrow.pairs[piece / 2]);
      ptx::wgmma_fence();
      if (last >= 0) {
        ptx::wgmma_halves(
            pairs, factors,
            ptx::plain_descriptor(ptx::shared_address(own_.models[last % 2 * 64]), 128, 0));
      }
      if (piece < kPieces) {
        start_product(accumulators, narrow.pairs[piece / 2], slab + piece % 2 * sizeof(Slab), ones);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait();
      if (last >= 0) {
        ptx::pin_registers(pairs);
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          uint32_t& sum = squares[last / 2 * 2 + i % 2];
          sum = ptx::fma_halves(pairs[i], pairs[i], sum);
        }
        ptx::pin_registers(squares);
      }
      if (piece == kPieces) break;
      if (piece + 1 == kPieces) load_more();
      ptx::pin_registers(accumulators);
      round_after_relu(accumulators, pairs);
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        ptx::stmatrix(rows + piece % 2 * kSlabBytes + piece / 2 * 16 * kSwizzledRowBytes +
                          ((2 * step + lane() / 16) ^ lane() % 8) * 16,
                      pairs + 4 * step);
      }
      ptx::end_basic_block(piece);
    }
    return longest_of(squares);
  }

  // Four lanes have parts of the same rows. Each ends with the whole sum of one of them.
  __device__ __forceinline__ static unsigned longest_of(const uint32_t (&squares)[kLaneRows]) {
    float sums[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const float2 pair = ptx::from_halves(squares[i]);
      sums[i] = pair.x + pair.y;
    }
#pragma unroll
    for (int other = 1; other <= 2; ++other) {
      const bool upper = (lane() & other) != 0;
      const int left = kLaneRows / 2 / other;
#pragma unroll
      for (int i = 0; i < left; ++i) {
        sums[i] = (upper ? sums[i + left] : sums[i]) +
                  __shfl_xor_sync(~0U, upper ? sums[i] : sums[i + left], other);
      }
    }
    return __float_as_uint(sums[0]);
  }

  __device__ __forceinline__ bool stored_tile_is_finite() const {
    uint32_t largest = 0;
#pragma unroll 1
    for (int i = lane(); i < kTileBytes / 8; i += 32) {
      const uint2 four = reinterpret_cast<const uint2*>(own_.tiles[slot()])[i];
      largest = ptx::max_relu_halves(largest, four.x, four.y);
    }
    return half_pair::both_are_finite(largest);
  }

  // Adds to the tile's list those of the warp's channels whose slack does not exceed the residual.
  __device__ __forceinline__ void list_channels(uint4 (&slacks)[kStepTiles]) const {
    unsigned longest = 0;
#pragma unroll
    for (int i = 0; i < kTileWarps; ++i) {
      longest = max(longest, state_.longest_residuals[kTileWarps * slot() + i]);
    }
    const uint32_t residual = residual_limit(longest);
    uint32_t open =
        0;  // Bit 16 odd + j is for channel first_to_list() + 8 j + 2 lane_pair() + odd.
#pragma unroll
    for (int j = 0; j < 4 * kStepTiles; ++j) {
      // The gathered weight is padded only to a multiple of 32 channels.
      const bool exists = first_to_list() + j / 4 * 32 < channels();
      open |= ~ptx::greater_halves(word(slacks[j / 4], j % 4), residual) &
              (exists ? half_pair::kLowestBits << j : 0);
    }
    const int own = __popc(open), count = __reduce_add_sync(~0U, own);
    const int first = lane() == 0 ? ptx::add_to_shared(state_.open_counts[slot()], count) : 0;
    int before = 0;  // Votes on each bit are quicker than a chain of shuffles.
#pragma unroll
    for (int bit = 1; bit <= 8 * kStepTiles; bit *= 2) {
      before += __popc(__ballot_sync(~0U, own & bit) & ((1U << lane()) - 1)) * bit;
    }
    uint16_t* to = own_.lists[slot()] + before + __shfl_sync(~0U, first, 0);
#pragma unroll 1
    for (; __any_sync(~0U, open != 0); to += 2) {
#pragma unroll
      for (int i = 0; i < 2; ++i, open &= open - 1) {
        const unsigned bit = 31 - __clz(open & -open);
        const uint32_t channel =
            ptx::materialize(first_to_list() + 2 * lane_pair() + bit % 16 * 8 + bit / 16);
        if (open != 0) to[i] = channel;
      }
    }
  }

  // It calls meanwhile() while the first weights are on their way.
  template <class Work>
  __device__ __forceinline__ void multiply_listed(int2 counts, const Work& meanwhile) const {
    // A position counts through the tiles' lists as they lie in memory.
    const int first_end = ptx::warp_uniform(counts.x);
    const int end = kBlockChannels + ptx::warp_uniform(counts.y);
    const auto skip_gap = [&](int position) {
      return position >= first_end ? max(position, kBlockChannels) : position;
    };
    const auto left_for_warp = [&](int position) {
      return (position < kBlockChannels ? first_end : end) - position - 16 * warp_;
    };
    const auto channels_at = [&](int position) {
      const uint32_t none = (kNoChannel + lane()) * half_pair::kLowestBits;
      const int left = left_for_warp(position) - 2 * lane_row();
      if (left <= 0) return none;
      const uint32_t two =
          reinterpret_cast<const uint32_t*>(own_.lists[0] + position)[8 * warp_ + lane_row()];
      return left == 1 ? half_pair::lows_of(two, none) : two;
    };
    GatheredRows rows(bounds_.last_in_lanes);
    int position = skip_gap(0);
    rows.start_loading(channels_at(position), true);
    meanwhile();
#pragma unroll 1
    while (position < end) {
      const int next = skip_gap(position + kRoundChannels);
      const uint32_t next_channels = channels_at(next);
      uint32_t operand[kWideWidth / 4];
      const uint32_t channels = rows.arrange(operand);
      float accumulators[32] = {};
      ptx::pin_registers(operand);
      ptx::wgmma_fence();
      start_wide_product(
          accumulators, operand,
          ptx::MatrixDescriptor::at(ptx::shared_address(own_.tiles[position / kBlockChannels])));
      ptx::wgmma_commit();
      rows.start_loading(next_channels, false);
      ptx::wgmma_wait(accumulators);
      if (left_for_warp(position) > 0) merge_products(accumulators, channels, shared_.maxima);
      position = next;
    }
  }

  const PointMlpArgs& args_;
  const Tiles& tiles_;
  const TileBounds& bounds_;
  Shared& shared_;
  const int index_;
  const int warp_;
  WarpgroupShared& own_;
  WarpgroupState& state_;
};
#endif

__global__ void __launch_bounds__(kThreads, 1)
    finish_tiles_wgmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_finish_shared[];
  Shared& shared = wgmma_finish_shared[0];
  Warpgroup warpgroup(args, tiles, bounds, shared);
  const int64_t steps = tiles.state->groups * (kGroupTiles / kStepTiles);
  const int share_end = kStepTiles * static_cast<int>(steps * (blockIdx.x + 1) / gridDim.x);
  bool is_first_run = true;
  for (int begin = kStepTiles * static_cast<int>(steps * blockIdx.x / gridDim.x);
       begin < share_end;) {
    const int cloud = __ldg(&tiles.boxes[begin].cloud), chunk_end = __ldg(&tiles.boxes[begin].end);
    if (__syncthreads_or(__ldcg(&tiles.state->gave_up)) != 0) return;
    const int end = min(chunk_end, share_end);
    if (begin < end) {
      if (threadIdx.x == 0) shared.next_free_step = begin + kStepTiles * kWarpgroups;
      shared.maxima.clear();
      warpgroup.start_loading(warpgroup.first_step(begin), end);
      shared.small.load(args, cloud, kThreads, is_first_run);
      __syncthreads();
      warpgroup.finish_run(cloud, begin, end,
                           is_first_run && blockIdx.x < gridDim.x / kBlocksPerSm);
      __syncthreads();
      shared.maxima.merge_into(args, cloud);
      is_first_run = false;
    }
    begin = static_cast<int>(round_up(chunk_end, kGroupTiles));
  }
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace wgmma_finish

void finish_tiles_wgmma(const PointMlpArgs& args, const Tiles& tiles, const TileBounds& bounds) {
  using wgmma_finish::kThreads;
  const auto kernel = wgmma_finish::finish_tiles_wgmma;
  const size_t bytes = wgmma_finish::Shared::bytes_before_planes(args, kThreads / 32);
  allow_shared_bytes(kernel, bytes);
  const dim3 blocks(wgmma_finish::kBlocksPerSm * gpu_info().multiprocessors, 1,
                    ceil_div(args.width, wgmma_finish::kBlockChannels));
  kernel<<<blocks, kThreads, bytes, current_stream()>>>(args, tiles, bounds);
  check_launch("finish_tiles_wgmma");
}

}  // namespace cuda
}  // namespace onecu
