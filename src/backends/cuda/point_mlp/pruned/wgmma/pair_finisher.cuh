// What the finish kernels of tile_tops.h share. A block takes a contiguous share of the tiles, in
// runs of one cloud, and its warpgroups claim them from a shared counter, two neighbours for each
// step. Two warps have each tile's points. In a step, a warpgroup
//
//   - leaves the points' h in shared memory, as a B operand,
//   - measures the residuals, and lists the channels that either tile leaves open,
//   - and multiplies by those, 64 in each round.
//
// An SM issues few other instructions while its tensor cores are busy, so the time is about the sum
// of both. That is why one thread copies the inputs, and why the tiles share one list.
//
// It has its own mainloop because pruning must give the dense kernel's bits.
#pragma once

#include "backends/cuda/point_mlp/pruned/wgmma/open_channels.cuh"
#include "backends/cuda/ptx/barrier.cuh"
#include "backends/cuda/ptx/bulk_copy.cuh"
#include "backends/cuda/ptx/elect.cuh"
#include "backends/cuda/ptx/wgmma_plain.cuh"

namespace onecu {
namespace cuda {
namespace tile_pairs {

constexpr int kWarpgroups = 4;
constexpr int kThreads = 128 * kWarpgroups;
constexpr int kStepTiles = 2;

// A tile's h, as a wgmma operand without a swizzle.
struct TileRows {
  uint16_t values[kWideWidth / 8][kTilePoints][8];  // [columns / 8][point][columns % 8]
};

struct alignas(128) PairBuffers {
  TileRows tiles[kStepTiles];
  FourModels models;  // Those of the step's tiles are among them.
  OpenList list;
};

// What the warps of a warpgroup tell each other.
struct alignas(16) PairState {
  float margins[FourModels::kTiles];
  uint32_t residuals[4];  // Each warp's bound on |r|, with the margin, in both halves of a pair.
  uint64_t copy_barrier;
  int open_counts;  // See OpenList.
  int next_step;
};

struct PairShared {
  PairBuffers buffers[kWarpgroups];
  PairState states[kWarpgroups];
  int next_free_step;
};

ONECU_HOST_DEVICE constexpr int step_plane_bytes(int channels) {
  return kStepTiles * (1 + channels) * kTilePoints * static_cast<int>(sizeof(float));
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kWarpRows = kTilePoints * kStepTiles / 4;
constexpr int kLaneRows = kWarpRows / 8;

__device__ __forceinline__ int first_block_channel() { return kTopChannels * blockIdx.z; }

// The whole block calls this. It calls work(cloud, begin, end, is_first) for the tiles of each of
// its runs, until that returns false.
template <class Work>
__device__ __forceinline__ void for_each_run(const Tiles& tiles, int groups, const Work& work) {
  const int steps = groups * (kGroupTiles / kStepTiles);
  const int share = kStepTiles * ((steps + gridDim.x - 1) / gridDim.x);
  const int share_end = min(share * (blockIdx.x + 1), kStepTiles * steps);
  const auto owner_of = [&](int tile) {  // The cloud, and the end of the chunk.
    return tile < share_end ? __ldg(reinterpret_cast<const int2*>(&tiles.boxes[tile].cloud))
                            : int2{};
  };
  bool is_first = true;
  int begin = share * blockIdx.x;
  for (int2 owner = owner_of(begin); begin < share_end;) {
    const int end = min(owner.y, share_end),
              next = static_cast<int>(round_up(owner.y, kGroupTiles));
    if (next < share_end) ptx::prefetch_to_l1(&tiles.boxes[next].cloud);
    if (begin < end && !work(owner.x, begin, end, is_first)) return;
    is_first &= begin >= end;
    begin = next, owner = owner_of(next);
  }
}

// Of a thread's eight channels.
struct OwnTops {
  uint4 of_tiles[kStepTiles];
  uint4 norms;
};

// One warpgroup. A step is named by its first tile; its second may be padding.
class PairFinisher {
 public:
  // `planes` has room for the step_plane_bytes() of this warpgroup.
  __device__ __forceinline__ PairFinisher(const PooledLayer& layer, const Tiles& tiles,
                                          const TileTops& tops, PairShared& shared, int index,
                                          float* planes)
      : tiles_(tiles),
        tops_(tops),
        next_free_step_(shared.next_free_step),
        index_(index),
        warp_(warp_index() % 4),
        lane_(kept(threadIdx.x % 32)),
        own_(shared.buffers[index]),
        state_(shared.states[index]),
        planes_(planes),
        weights_(GatheredRows::lane_start(
            static_cast<const uint4*>(layer.weight) + first_block_channel() * (kWideWidth / 8),
            lane_)) {
    if (leads()) ptx::init_copy_barrier(state_.copy_barrier);
    own_.list.clear(thread());
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) {
      if (first_block_channel() + own_channel(OpenList::place_of_bit(bit)) < layer.width)
        real_channels_ |= 0x101U << bit;
    }
    real_channels_ = kept(real_channels_);
  }

  __device__ unsigned thread() const { return 32 * warp_ + lane_; }
  __device__ unsigned lane() const { return lane_; }
  // Which tile of a step the warp works on, and the first of its points there.
  __device__ unsigned slot() const { return warp_ / 2; }
  __device__ unsigned first_point() const { return warp_ % 2 * kWarpRows; }
  // Of the block's channels, that of one of the thread's eight tops.
  __device__ int own_channel(int place) const {
    return 256 * warp_ + 4 * lane_ + TileTops::channel_at(place);
  }
  __device__ int first_step(int begin) const { return begin + kStepTiles * index_; }
  __device__ const TileRows& own_tile() const { return own_.tiles[slot()]; }

  // One thread does the warpgroup's bookkeeping. Each warpgroup's is on another scheduler.
  __device__ bool leads() const { return warp_ == index_ && ptx::elect_one(); }
  __device__ void sync() const { ptx::barrier_sync(1 + index_, 128); }

  // The whole block calls this, and must then synchronise.
  __device__ __forceinline__ void start_run(int begin, int end) const {
    if (threadIdx.x == 0) next_free_step_ = begin + kStepTiles * kWarpgroups;
    if (leads()) start_loading(first_step(begin), end);
  }

  // Waits for the step's inputs, and returns the planes of the warp's tile. In place of padding,
  // two warps repeat the first tile's points, and list no channel.
  __device__ __forceinline__ const float* await_planes(bool is_single, int channels) {
    ptx::wait_for_bulk_copy(state_.copy_barrier, steps_done_++);
    return planes_ + (is_single ? 0 : slot() * (1 + channels) * kTilePoints);
  }

  // The address at which stmatrix and ldmatrix find 16 x 16 of the warp's part of its tile.
  __device__ __forceinline__ uint32_t first_fragment() const {
    return ptx::materialize(
        ptx::shared_address(own_tile().values[lane_ / 16][first_point() + lane_ % 16]));
  }
  __device__ static constexpr uint32_t fragment_offset(int row, int column) {
    return column / 8 * sizeof(TileRows::values[0]) + row * sizeof(TileRows::values[0][0]);
  }

  // The A operand of start_residuals() for two of the lane's rows: (-1, p1, p2, p3) in the columns
  // of the warp's tile, and zeros in those of the other three.
  __device__ __forceinline__ void set_factors(uint32_t (&factors)[4], unsigned step,
                                              float upper_place, float lower_place) const {
    // 8 (1 + b / 1024) - 9 takes a byte b to [-1, 1). Byte 3 of a place is 0, which gives the -1.
    const bool is_own = lane_ % 4 == (step + slot()) % FourModels::kTiles;
    const uint32_t scale = is_own ? warp_layers::kEight : 0,
                   shift = is_own ? warp_layers::kMinusNine : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t place = __float_as_uint(i % 2 == 0 ? upper_place : lower_place);
      factors[i] = ptx::fma_halves(half_pair::one_plus_bytes(place, i < 2), scale, shift);
    }
    ptx::pin_registers(factors);
  }

  // Issues the product that turns one half of the columns of 16 rows of h into their residuals.
  __device__ __forceinline__ void start_residuals(uint32_t (&pairs)[16],
                                                  const uint32_t (&factors)[4], int half) const {
    constexpr int kColumnBytes = sizeof(EightRows::values[0]);
    ptx::wgmma_halves(pairs, factors,
                      ptx::PlainDescriptor<kColumnBytes, sizeof(EightRows)>::at(
                          ptx::shared_address(&own_.models)) +
                          half * 8 * kColumnBytes);
  }

  __device__ __forceinline__ OwnTops start_loading_tops(unsigned step) const {
    const auto piece_at = [&](const uint16_t* halves, unsigned row) {
      return reinterpret_cast<const uint4*>(ptx::multiply_add_wide(
          row * (kTopChannels / 8) + thread(), sizeof(uint4), reinterpret_cast<uintptr_t>(halves)));
    };
    const uint4* own = piece_at(tops_of(0), step);
    return {{ptx::load_past_l1(own), ptx::load_past_l1(own + kTopChannels / 8)},
            __ldg(piece_at(tops_.norms, blockIdx.z))};
  }

  // Claims the next step, unless `stops`. It comes between a step's first two barriers.
  __device__ __forceinline__ void claim_next_step(int end, bool stops) const {
    if (!leads()) return;
    state_.open_counts = 0;
    state_.next_step = stops ? end : ptx::add_to_shared(next_free_step_, kStepTiles);
  }

  // Tells the other warps the longest residual, from the lane's parts of each row's |r| squared. It
  // ends in a barrier, after which wgmma may read the tiles. Returns whether the residuals are
  // finite, as h then is too.
  __device__ __forceinline__ bool share_residuals(const uint32_t (&squares)[kLaneRows],
                                                  unsigned step) const {
    const uint32_t longest = __reduce_max_sync(~0U, longest_of(squares));
    const float margin = state_.margins[(step + slot()) % FourModels::kTiles];
    const float limit =
        kLengthMargin * ptx::rough_sqrt(ptx::from_halves(longest).x + kUnderflowMargin) + margin;
    state_.residuals[warp_] = half_pair::kLowestBits * __half_as_ushort(__float2half_ru(limit));
    ptx::fence_proxy_async();
    sync();
    return longest < half_pair::kInfinityBits;
  }

  __device__ int next_step() const { return state_.next_step; }

  // Lists the thread's channels whose bounds reach their floors, and ends in a barrier. Returns the
  // slot of the smoother tile, which is the one with the shorter residual.
  //
  // Other warps may raise the floors meanwhile, and any value that one has had is right. Rounding
  // keeps the order of two numbers, so neither the floors nor the sums need a margin.
  __device__ __forceinline__ int list_channels(OwnTops& tops, const float* block_floors,
                                               bool is_single) const {
    uint32_t floors[4];
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const auto four = *reinterpret_cast<const float4*>(block_floors + own_channel(2 * i));
      floors[i] = ptx::to_finite_halves(four.x, four.y);
      floors[i + 1] = ptx::to_finite_halves(four.z, four.w);
    }
    const uint4 of_warps = *reinterpret_cast<const uint4*>(state_.residuals);
    const uint32_t residuals[] = {max(of_warps.x, of_warps.y), max(of_warps.z, of_warps.w)};
    uint32_t closed = 0;  // Bit 16 odd + 8 slot + j is for word j of that slot.
#pragma unroll
    for (int i = 0; i < kStepTiles; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const uint32_t bound = ptx::fma_halves(warp_layers::word(tops.norms, j), residuals[i],
                                               warp_layers::word(tops.of_tiles[i], j));
        closed = ptx::and_or(ptx::greater_halves(floors[j], bound),
                             half_pair::kLowestBits << (8 * i + j), closed);
      }
    }
    const uint32_t both = ~(closed | closed >> 12) & real_channels_ & (is_single ? 0xff : 0xffff);
    const int smoother = ptx::warp_uniform(residuals[1] <= residuals[0]);
    const uint32_t of_smoother = both >> 8 * smoother & 0xff;
    own_.list.add(state_.open_counts, 4 * own_channel(0), of_smoother,
                  (both | both >> 8) & 0xff & ~of_smoother);
    sync();
    return smoother;
  }

  // Multiplies the listed channels. In each round, round_of(entries) makes an object whose
  // take(products, slot, is_first) gets the lane's products with each tile, and whose finish()
  // follows. The leader calls report(products of a tile and a channel) while it waits.
  template <class RoundOf, class Report>
  __device__ __forceinline__ void multiply_listed(int smoother, int next_step, int end,
                                                  const RoundOf& round_of,
                                                  const Report& report) const {
    const int counts = ptx::warp_uniform(state_.open_counts);
    const int list_end = OpenList::end(counts);
    // The last rows of a round are often idle, so each warpgroup has them on another scheduler.
    const int first_row = ptx::warp_uniform(16 * ((warp_ + index_) % 4));
    const int own_row = first_row + lane_ / 4;
    GatheredRows rows(weights_, lane_);
    rows.start_loading(own_.list.pair_at(OpenList::first(counts) + own_row));
    if (leads()) {
      start_loading(next_step, end);
      report(list_end - 2 * OpenList::first(counts));
    }
#pragma unroll 1
    for (int position = OpenList::first(counts); position < list_end; position += kRoundChannels) {
      const uint2 next_entries = own_.list.pair_at(position + kRoundChannels + own_row);
      uint32_t operand[kWideWidth / 4];
      auto round = round_of(rows.arrange(operand));
      float products[32];
      ptx::pin_registers(operand);
      start_product(products, operand, 1 - smoother);
      rows.start_loading_if(next_entries, position + kRoundChannels + first_row < list_end);
      ptx::wgmma_wait(products);
      const bool is_idle = position + first_row >= list_end;
      if (!is_idle) round.take(products, 1 - smoother, true);
      if (position < 0) {
        start_product(products, operand, smoother);
        ptx::wgmma_wait(products);
        if (position + first_row < 0) round.take(products, smoother, false);
      }
      if (!is_idle) round.finish();
    }
  }

  // For PruningCounter. Each tile also has a sample, which meets all of the block's `channels`.
  __device__ __forceinline__ void count_products(int products, int channels) const {
    if (tops_.products_made == nullptr) return;
    atomicAdd(tops_.products_made,
              static_cast<unsigned long long>(kTilePoints * products + kStepTiles * channels));
  }

 private:
  // ptxas cannot see through a shuffle, so it keeps the value and does not work it out at each use.
  __device__ static unsigned kept(unsigned value) {
    return __shfl_xor_sync(~0U, __shfl_xor_sync(~0U, value, 1), 1);
  }

  __device__ const uint16_t* tops_of(unsigned tile) const {
    return tops_.tops + uint64_t{blockIdx.z * tops_.capacity + tile} * kTopChannels;
  }

  // For the leader.
  __device__ __forceinline__ void start_loading(unsigned step, unsigned end) const {
    if (step >= end) return;
    const unsigned four = step / FourModels::kTiles;
    ptx::add_bulk_copy(planes_, tiles_.plane(step, 0), step_plane_bytes(tiles_.channels),
                       state_.copy_barrier);
    ptx::add_bulk_copy(state_.margins, tops_.margins + FourModels::kTiles * four,
                       sizeof state_.margins, state_.copy_barrier);
    ptx::start_bulk_copy(&own_.models, tops_.slices[step / ModelSlice::kTiles].models + four % 4,
                         sizeof own_.models, state_.copy_barrier);
    ptx::bulk_prefetch_to_l2(tops_of(step), kStepTiles * kTopChannels * sizeof(uint16_t));
  }

  // Four lanes have parts of the same rows. Returns the bits of the greater of two whole sums, as a
  // half. A NaN's are above all others.
  __device__ __forceinline__ uint32_t longest_of(const uint32_t (&squares)[kLaneRows]) const {
    const auto add = [](uint32_t a, uint32_t b) {
      return ptx::fma_halves(a, warp_layers::kOne, b);
    };
    uint32_t sums[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      sums[i] = add(half_pair::lows_of(squares[2 * i], squares[2 * i + 1]),
                    half_pair::highs_of(squares[2 * i], squares[2 * i + 1]));
    }
    const bool is_odd = lane_ % 2 == 1;
    uint32_t sum =
        add(is_odd ? sums[1] : sums[0], __shfl_xor_sync(~0U, is_odd ? sums[0] : sums[1], 1));
    sum = add(sum, __shfl_xor_sync(~0U, sum, 2));
    return max(sum >> 16, sum & 0xffff);
  }

  __device__ __forceinline__ void start_product(float (&products)[32], const uint32_t* rows,
                                                int slot) const {
    using Descriptor = ptx::PlainDescriptor<fragment_offset(8, 0), fragment_offset(0, 8)>;
    const auto tile = Descriptor::at(ptx::shared_address(own_.tiles + slot));
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kWideWidth / 16; ++step)
      ptx::wgmma(products, rows + 4 * step, tile + fragment_offset(0, 16 * step), step > 0);
    ptx::wgmma_commit();
  }

  const Tiles& tiles_;
  const TileTops& tops_;
  int& next_free_step_;
  const unsigned index_;
  const unsigned warp_;
  const unsigned lane_;
  PairBuffers& own_;
  PairState& state_;
  float* const planes_;
  const uint64_t weights_;
  uint32_t real_channels_ = 0;  // A mask of those that are not padding, once for each tile.
  int steps_done_ = 0;
};

// Adds the squares of 16 rows' residuals to the sums of the lane's two.
__device__ __forceinline__ void add_squares(uint32_t (&residuals)[16], uint32_t* sums) {
  ptx::pin_registers(residuals);
#pragma unroll
  for (int i = 0; i < 16; ++i)
    sums[i % 2] = ptx::fma_halves(residuals[i], residuals[i], sums[i % 2]);
}
#endif

}  // namespace tile_pairs
}  // namespace cuda
}  // namespace onecu
