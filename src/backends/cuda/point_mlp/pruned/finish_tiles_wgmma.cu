// Step 3 of tile_bounds.h with wgmma. A block takes a contiguous share of the tiles, and its
// warpgroups claim them from a shared counter, two neighbours for each step. Two warps have each
// tile's points. In a step, a warpgroup
//
//   - runs the small layers, and leaves the result in shared memory as a B operand,
//   - measures the residuals, and lists the channels that either tile leaves open,
//   - and multiplies by those, 64 in each round; see open_channels.cuh.
//
// An SM issues few other instructions while its tensor cores are busy, so the time is about the sum
// of both. That is why one thread copies the inputs, and why the tiles share one list.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/finish_tiles_wgmma.h"
#include "backends/cuda/point_mlp/pruned/open_channels.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/bulk_copy.cuh"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace wgmma_finish {

using namespace warpgroup_layers;

constexpr int kWarpgroups = 4;
constexpr int kThreads = 128 * kWarpgroups;
constexpr int kWaves = 2;  // Of blocks. The second evens out the first.
constexpr int kStepTiles = 2;
constexpr int kTileBytes = 2 * kSlabBytes;

struct alignas(1024) WarpgroupShared {
  char tiles[kStepTiles][kTileBytes];
  TileModel models[kStepTiles];  // A B operand; see store_models() in bound_tiles_wgmma.cu.
  OpenList list;
};

// What the warps of a warpgroup tell each other.
struct alignas(16) WarpgroupState {
  uint32_t residuals[4];  // Each warp's residual_limit().
  uint64_t copy_barrier;
  int open_counts;  // See OpenList.
  int next_step;
};

// After the slabs that the model uses come the planes of each warpgroup's two tiles.
struct Shared {
  WarpgroupShared warpgroups[kWarpgroups];
  BlockMaxima maxima;
  WarpgroupState states[kWarpgroups];
  int next_free_step;
  SmallWeights small;

  ONECU_HOST_DEVICE static int plane_bytes(const PointMlpArgs& args) {
    return kStepTiles * (1 + args.channels) * kTilePoints * static_cast<int>(sizeof(float));
  }
  ONECU_HOST_DEVICE static int bytes_before_planes(const PointMlpArgs& args, int warpgroup) {
    return static_cast<int>(sizeof(Shared) - SmallWeights::unused_bytes(args)) +
           warpgroup * plane_bytes(args);
  }
};
static_assert(sizeof(Shared) + kWarpgroups * kStepTiles * (1 + kMostTileChannels) * kTilePoints *
                                   sizeof(float) <=
                  227 * 1024,
              "a block has 227 KB of shared memory");

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using namespace warp_layers;

// See vote_on_giving_up(). The small layers weigh more beside a narrow last layer.
__device__ __forceinline__ int break_even_percent(int channels) {
  return channels > kBlockChannels / 2 ? 70 : 45;
}

// kChannels is that of the points, or 0 if it is not known in advance.
template <int kChannels>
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
        lane_(__shfl_xor_sync(~0U, threadIdx.x % 32 ^ 1, 1)),
        own_(shared.warpgroups[index_]),
        state_(shared.states[index_]) {
    if (leads()) ptx::init_copy_barrier(state_.copy_barrier);
  }

  __device__ int first_step(int begin) const { return begin + kStepTiles * index_; }

  // One thread does the warpgroup's bookkeeping. Each warpgroup's is on another scheduler.
  __device__ bool leads() const { return warp_ == index_ && ptx::elect_one(); }

  // The leader starts to copy a step's points and models. A step is named by its first tile. Its
  // second tile may be padding.
  __device__ __forceinline__ void start_loading(int step, int end) const {
    if (step >= end) return;
    ptx::start_bulk_copies({planes(), tiles_.plane(step, 0), Shared::plane_bytes(args_)},
                           {own_.models, bounds_.models + step, sizeof own_.models},
                           state_.copy_barrier);
#pragma unroll
    for (int i = 0; i < kStepTiles; ++i) {
      ptx::bulk_prefetch_to_l2(slacks_of(step + i), padded_channels() * sizeof(uint16_t));
    }
  }

  // Works through the tiles from `begin` up to `end`, together with the other warpgroups.
  __device__ __forceinline__ void finish_run(int cloud, int begin, int end, bool votes) {
    uint32_t largest = 0;  // The greatest bits of the activations, as a pair of halves.
#pragma unroll 1
    for (int step = first_step(begin); step < end;) {
      // In place of padding, two warps repeat the first tile's points, and list no channel.
      const bool is_single = step + 1 == end;
      const float* const points = planes() + kWarpRows * part() + kLaneRows * lane_row() +
                                  (is_single ? 0 : slot() * (1 + point_channels()) * kTilePoints);
      uint4 slacks[kStepTiles];
      const auto load_slacks = [&] {
        const unsigned piece = min(thread(), padded_channels() / 8 - 1);
#pragma unroll
        for (int i = 0; i < kStepTiles; ++i)
          slacks[i] = ptx::load_past_l1(slacks_of(step + i) + piece);
      };
      const int gave_up = warp_ == index_ ? __ldcg(&tiles_.state->gave_up) : 0;
      ptx::wait_for_bulk_copy(state_.copy_barrier, steps_done_++);
      auto narrow = run_narrow_layers(points, largest);
      const uint32_t slab = shared_.small.slab_address(args_.depth - 3);
      sync();  // After this, no warp still reads the earlier tiles.
      const unsigned longest =
          __reduce_max_sync(~0U, run_wide_layer(points, narrow, slab, load_slacks));
      const uint32_t residual = is_single && slot() == 1 ? 0 : residual_limit(longest);
      if (ptx::elect_one()) state_.residuals[warp_] = residual;
      if (leads()) {
        state_.open_counts = 0;
        state_.next_step =
            gave_up != 0 ? end : ptx::add_to_shared(shared_.next_free_step, kStepTiles);
      }
      ptx::fence_proxy_async();
      sync();
      // The activations need no test of their own while r is finite, since r is computed from them.
      if (longest >= __float_as_uint(INFINITY)) take_stored_tile(largest);
      const int next_step = state_.next_step;
      const int smoother = list_channels(slacks, is_single);
      sync();
      const int counts = ptx::warp_uniform(state_.open_counts);
      multiply_listed(OpenList::first(counts), OpenList::end(counts), smoother, [&] {
        if (!leads()) return;
        start_loading(next_step, end);
        const int products = OpenList::end(counts) - 2 * OpenList::first(counts);
        count_products(bounds_, 1, products);
        if (votes && step == first_step(begin)) {
          vote_on_giving_up(tiles_, products, kStepTiles * channels(),
                            break_even_percent(channels()));
        }
      });
      step = ptx::warp_uniform(next_step);
    }
    if (!half_pair::both_are_finite(largest)) report_not_finite(args_, cloud);
  }

 private:
  __device__ int thread() const { return 32 * warp_ + lane_; }
  __device__ unsigned lane() const { return lane_; }
  __device__ unsigned lane_row() const { return lane_ / 4; }
  __device__ unsigned lane_pair() const { return lane_ % 4; }
  __device__ int point_channels() const { return kChannels > 0 ? kChannels : args_.channels; }
  __device__ static int first_channel() { return kBlockChannels * blockIdx.z; }
  __device__ int channels() const { return min(args_.width - first_channel(), kBlockChannels); }
  // The gathered weight is padded only to a multiple of 32 channels.
  __device__ int padded_channels() const { return (channels() + 31) & ~31; }
  // Which tile of a step the warp works on, and which part of its points.
  __device__ int slot() const { return warp_ / kTileWarps; }
  __device__ int part() const { return warp_ % kTileWarps; }
  __device__ void sync() const { ptx::barrier_sync(1 + index_, 128); }

  __device__ float* planes() const {
    return reinterpret_cast<float*>(reinterpret_cast<char*>(&shared_) +
                                    Shared::bytes_before_planes(args_, index_));
  }

  __device__ const uint4* slacks_of(unsigned tile) const {
    return reinterpret_cast<const uint4*>(
        bounds_.slacks + (uint64_t{tile} * static_cast<unsigned>(bounds_.slack_stride) +
                          static_cast<unsigned>(first_channel())));
  }

  // The lane's rows are neighbours in a plane.
  __device__ __forceinline__ static void read_plane(const float* points, int plane,
                                                    float (&values)[kLaneRows]) {
    const float4 rows = *reinterpret_cast<const float4*>(points + plane * kTilePoints);
    static_assert(sizeof rows == sizeof values, "");
    memcpy(values, &rows, sizeof values);
  }

  __device__ __forceinline__ Activations<kWarpRows, kNarrowWidth> run_narrow_layers(
      const float* points, uint32_t& largest) const {
    auto narrow = shared_.small.template run_first_layer<kWarpRows>(
        point_channels(), [&](int k, float(&x)[kLaneRows]) { read_plane(points, 1 + k, x); });
    // The coordinates need no test of their own, since the planes have NaNs for infinities.
    const auto take_narrow = [&] {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        largest = ptx::max_relu_halves(largest, narrow.pairs[0][i], narrow.pairs[1][i]);
      }
    };
    take_narrow();
#pragma unroll 1
    for (int slab = 0; slab < args_.depth - 3; ++slab) {
      const uint32_t address = shared_.small.slab_address(slab);
#pragma unroll
      for (int i = 0; i < kStepTiles; ++i) {
        run_slab(address, narrow.pairs[i], narrow.pairs[i]);
        if (i + 1 < kStepTiles) ptx::end_basic_block(10);
      }
      take_narrow();
    }
    return narrow;
  }

  // Leaves the warp's rows of h in shared memory, 16 points and 64 channels at a time. Along with
  // each such piece, the tensor cores turn the one before into its residual, by adding
  // (-1, p1, p2, p3) times the model. Returns the bits of the greatest |r| squared of some rows. It
  // calls load_more() near the end, when registers have come free.
  template <class Load>
  __device__ __forceinline__ unsigned run_wide_layer(const float* points,
                                                     Activations<kWarpRows, kNarrowWidth>& narrow,
                                                     uint32_t slab, const Load& load_more) const {
    constexpr int kPieces = 2 * kStepTiles;
    float place_words[kLaneRows];
    read_plane(points, 0, place_words);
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
            ptx::plain_descriptor(ptx::shared_address(own_.models + last % 2), 128, 0));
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
  __device__ __forceinline__ unsigned longest_of(const uint32_t (&squares)[kLaneRows]) const {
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

  __device__ __forceinline__ void take_stored_tile(uint32_t& largest) const {
#pragma unroll 1
    for (int i = lane(); i < kTileBytes / 8; i += 32) {
      const uint2 four = reinterpret_cast<const uint2*>(own_.tiles[slot()])[i];
      largest = ptx::max_relu_halves(largest, four.x, four.y);
    }
  }

  // Lists the thread's eight channels where their slack does not exceed the residual. Returns the
  // slot of the smoother tile, which is the one with the shorter residual.
  __device__ __forceinline__ int list_channels(uint4 (&slacks)[kStepTiles], bool is_single) const {
    const uint4 of_warps = *reinterpret_cast<const uint4*>(state_.residuals);
    const uint32_t residuals[] = {max(of_warps.x, of_warps.y), max(of_warps.z, of_warps.w)};
    uint32_t both = 0;  // Bit 16 odd + 8 slot + j is for word j of that slot.
#pragma unroll
    for (int i = 0; i < kStepTiles; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        both |= ~ptx::greater_halves(word(slacks[i], j), residuals[i]) & half_pair::kLowestBits
                                                                             << (8 * i + j);
      }
    }
    const uint32_t listed = 8 * thread() >= padded_channels() ? 0 : (is_single ? 0xff : 0xffff);
    both = (both | both >> 12) & listed;
    const int smoother = residuals[1] <= residuals[0];
    own_.list.add(state_.open_counts, thread() / 4 * 32 + 2 * lane_pair(),
                  both >> 8 * smoother & 0xff, (both | both >> 8) & 0xff);
    return ptx::warp_uniform(smoother);
  }

  // Takes the list from `position` up to `end`. It calls meanwhile() while the first weights are on
  // their way.
  template <class Work>
  __device__ __forceinline__ void multiply_listed(int position, int end, int smoother,
                                                  const Work& meanwhile) const {
    // The last rows of a round are often idle, so each warpgroup has them on another scheduler.
    const int first_row = 16 * ((warp_ + index_) % 4);
    const auto channels_at = [&](int first) {
      return own_.list.pair_at(first + first_row + lane_ / 4, end);
    };
    GatheredRows rows(bounds_.last_in_lanes, lane_);
    rows.start_loading(channels_at(position), true);
    meanwhile();
#pragma unroll 1
    for (; position < end; position += kRoundChannels) {
      const uint2 next_channels = channels_at(position + kRoundChannels);
      uint32_t operand[kWideWidth / 4];
      RowMaxima maxima(rows.arrange(operand), lane_);
      float products[32] = {};
      ptx::pin_registers(operand);
      start_tile_product(products, operand, own_.tiles[1 - smoother]);
      rows.start_loading(next_channels, false);
      ptx::wgmma_wait(products);
      const bool is_idle = position + first_row >= end;
      if (!is_idle) maxima.take(products);
      if (position < 0) {
        start_tile_product(products, operand, own_.tiles[smoother]);
        ptx::wgmma_wait(products);
        if (position + first_row < 0) maxima.take(products);
      }
      if (is_idle) continue;
      maxima.finish([&](int channel, float maximum, bool wanted) {
        shared_.maxima.raise_if(channel, maximum, wanted);
      });
    }
  }

  const PointMlpArgs& args_;
  const Tiles& tiles_;
  const TileBounds& bounds_;
  Shared& shared_;
  const int index_;
  const int warp_;
  const unsigned lane_;  // It comes from a shuffle, or ptxas would read it anew in every round.
  WarpgroupShared& own_;
  WarpgroupState& state_;
  int steps_done_ = 0;
};
#endif

template <int kChannels>
__global__ void __launch_bounds__(kThreads, 1)
    finish_tiles_wgmma(const PointMlpArgs args, const Tiles tiles, const TileBounds bounds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Shared wgmma_finish_shared[];
  // Without a real shuffle, ptxas would work out this address anew at every use.
  const int address =
      ptx::warp_uniform(ptx::shared_address(wgmma_finish_shared) + threadIdx.x % 32);
  Shared& shared = *static_cast<Shared*>(__cvta_shared_to_generic(address));
  Warpgroup<kChannels> warpgroup(args, tiles, bounds, shared);
  const int steps = tiles.state->groups * (kGroupTiles / kStepTiles);
  const int share = kStepTiles * ((steps + gridDim.x - 1) / gridDim.x);
  const int share_end = min(share * (blockIdx.x + 1), kStepTiles * steps);
  bool is_first_run = true;
  for (int begin = share * blockIdx.x; begin < share_end;) {
    const int cloud = __ldg(&tiles.boxes[begin].cloud), chunk_end = __ldg(&tiles.boxes[begin].end);
    if (__syncthreads_or(__ldcg(&tiles.state->gave_up)) != 0) return;
    const int end = min(chunk_end, share_end);
    if (begin < end) {
      if (threadIdx.x == 0) shared.next_free_step = begin + kStepTiles * kWarpgroups;
      shared.maxima.clear();
      if (warpgroup.leads()) warpgroup.start_loading(warpgroup.first_step(begin), end);
      shared.small.load(args, cloud, kThreads, is_first_run);
      __syncthreads();
      warpgroup.finish_run(cloud, begin, end, is_first_run && blockIdx.x < gridDim.x / kWaves);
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
  const auto kernel = args.channels == 3 ? wgmma_finish::finish_tiles_wgmma<3>
                                         : wgmma_finish::finish_tiles_wgmma<0>;
  const size_t bytes = wgmma_finish::Shared::bytes_before_planes(args, wgmma_finish::kWarpgroups);
  allow_shared_bytes(kernel, bytes);
  const dim3 blocks(wgmma_finish::kWaves * gpu_info().multiprocessors, 1,
                    ceil_div(args.width, wgmma_finish::kBlockChannels));
  kernel<<<blocks, kThreads, bytes, current_stream()>>>(args, tiles, bounds);
  check_launch("finish_tiles_wgmma");
}

}  // namespace cuda
}  // namespace onecu
