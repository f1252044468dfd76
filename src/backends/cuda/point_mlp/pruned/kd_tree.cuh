// A k-d tree over a chunk's points, whose leaves are its tiles. A block builds it one level at a
// time, and no point moves: each stays in its thread's registers, with the number of its node.
//
// For each level, the points count themselves into a histogram for each node and axis. A warp then
// takes a node, picks the axis along which its points vary most, and finds the bin in which the
// left child's tiles become full. The points of that bin go left for as long as there is room.
#pragma once

#include "backends/cuda/point_mlp/pruned/chunk_points.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
namespace onecu {
namespace cuda {
namespace tile_sort {

// A point's step along each axis, three to a word. The top byte of the first word is its node.
template <int kAxes>
struct TreeKey {
  uint32_t words[kAxes / 3];

  __device__ __forceinline__ static int byte_of(int axis) { return axis + axis / 3; }
  __device__ __forceinline__ unsigned node() const { return words[0] >> 24; }
  __device__ __forceinline__ void move_to(unsigned node) {
    words[0] = __byte_perm(words[0], node, 0x4210);
  }
  // A word whose top byte is the one that bits 12 to 15 of `selector` name, and whose other bytes
  // are 0x800000.
  __device__ __forceinline__ uint32_t step_on_top(uint32_t selector) const {
    uint32_t word;
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(word)
        : "r"(words[0]), "r"(words[kAxes / 3 - 1]), "r"(selector));
    return (word & 0xff000000) | 0x800000;
  }
};

// The tree's nodes, in shared memory.
template <int kAxes>
struct TreeNodes {
  static constexpr int kMostLeaves = kChunkPoints / kTilePoints;
  static_assert(kMostLeaves / 2 <= 256, "the number of a node that is split fits a byte");

  // The steps that a node's points may have. Its histograms count step >> shift, and wrap around.
  struct Cell {
    uint8_t lows[kAxes], highs[kAxes], shift;
  };
  // The top bytes of these words are the first and the last step of the bin that is cut, so they
  // can be compared with TreeKey::step_on_top() as they are.
  struct alignas(8) Split {
    uint32_t first_tie;  // Also the selector of the axis.
    uint32_t last_tie;   // Its low five bits are the children's shift.
  };

  Cell cells[kMostLeaves];  // Node n of level l is at 2^l + n.
  Split splits[kMostLeaves / 2];
  int room_for_ties[kMostLeaves / 2];
  int filled[kMostLeaves];  // The points of each leaf so far.
};

template <int kAxes>
class KdTree {
 public:
  using Key = TreeKey<kAxes>;
  using Nodes = TreeNodes<kAxes>;

  // `counts` has room for `words` counts. They and `nodes` must be zeros.
  __device__ KdTree(Nodes& nodes, unsigned* counts, int words, int tiles)
      : nodes_(nodes), counts_(counts), tiles_(tiles), level_bits_(31 - __clz(words / kAxes)) {}

  __device__ int levels() const { return 32 - __clz(tiles_ - 1); }

  __device__ __forceinline__ void count_in_root(const Key& key) const { count(key, 0, 0, 0); }

  // All threads call this together, between two barriers. It leaves zeros for the next level.
  __device__ __forceinline__ void split_nodes(int level) const {
#pragma unroll 1
    for (int node = threadIdx.x / 32; node < 1 << level; node += kThreads / 32) split(level, node);
  }

  // Moves a point from a node of `level` to its child, and counts it there.
  __device__ __forceinline__ void descend(Key& key, int level) const {
    unsigned shift;
    const unsigned child = child_of(key, shift);
    key.move_to(child);
    count(key, level + 1, child, shift);
  }

  // The position of a point among those of all tiles, once the last level has been split.
  __device__ __forceinline__ int position_of(const Key& key) const {
    unsigned shift;
    const unsigned leaf = tiles_ > 1 ? child_of(key, shift) : 0;
    return kTilePoints * first_tile(levels(), leaf) + atomicAdd(&nodes_.filled[leaf], 1);
  }

 private:
  __device__ int bin_bits(int level) const { return min(8, level_bits_ - level); }
  // Only the last level parts tiles 2i and 2i + 1, since the kernels finish those together.
  __device__ int first_tile(int level, int node) const {
    const int leaf = node << (levels() - level), pairs = (tiles_ + 1) / 2;
    const auto pair_at = [&](int at) {
      return ((at & ~1) * pairs + (1 << levels()) - 1) >> levels();
    };
    return min(pair_at(leaf) + pair_at(leaf + 1), tiles_);
  }

  __device__ __forceinline__ void count(const Key& key, int level, unsigned node,
                                        unsigned shift) const {
    const int bits = bin_bits(level);
    const unsigned node_offset = node << (bits + 2), mask = ((1 << bits) - 1) << 2;
#pragma unroll
    for (int k = 0; k < kAxes; ++k) {
      // These offsets are in bytes. A bin's bits never reach into the next step: see shift_for().
      const unsigned offset =
          (__funnelshift_r(key.words[k / 3] << 2, 0, shift) >> 8 * (k % 3) & mask) | node_offset;
      atomicAdd(reinterpret_cast<unsigned*>(reinterpret_cast<char*>(counts_ + (k << level_bits_)) +
                                            offset),
                1);
    }
  }

  __device__ __forceinline__ unsigned child_of(const Key& key, unsigned& shift) const {
    const unsigned node = key.node();
    const typename Nodes::Split split = nodes_.splits[node];
    const uint32_t step = key.step_on_top(split.first_tie);
    bool right = step >= split.first_tie;
    if (right && step <= split.last_tie) right = atomicSub(&nodes_.room_for_ties[node], 1) <= 0;
    shift = split.last_tie;
    return 2 * node + right;
  }

  // The least shift with which the steps from `low` to `high` fit the bins. It is at most 8 - bits.
  __device__ static int shift_for(int low, int high, int bits) {
    const int shift = max(0, 32 - __clz(high - low) - bits);
    return shift + (((high >> shift) - (low >> shift)) >> bits);
  }

  // For one warp. Lane k keeps what is known of axis k.
  __device__ __forceinline__ void split(int level, int node) const {
    const int lane = threadIdx.x % 32, bits = bin_bits(level), mask = (1 << bits) - 1;
    const typename Nodes::Cell& cell = nodes_.cells[(1 << level) + node];
    const int shift = cell.shift;
    if (first_tile(level + 1, 2 * node + 1) == first_tile(level, node + 1) &&
        level + 1 == levels()) {
      // A node of one tile or none needs no cut. Near half of the last level's nodes can be such.
      if (lane == 0) nodes_.splits[node] = {~0U << 16, 0};
      return;
    }
    const auto count_at = [&](int axis, int bin, int last_bin) -> unsigned {
      return bin <= last_bin ? counts_[(axis << level_bits_) + (node << bits | (bin & mask))] : 0;
    };
    int own_low = 0, own_high = 0, axis = 0;
    float widest = -1, points = 0;
#pragma unroll
    for (int k = 0; k < kAxes; ++k) {
      const int first = cell.lows[k] >> shift;
      const int last = level == 0 ? kGridSteps - 1 : cell.highs[k] >> shift;
      unsigned total = 0, sum = 0, squares = 0;
      int low = last, high = first;
#pragma unroll 1
      for (int start = first; start <= last; start += 32) {
        const unsigned here = count_at(k, start + lane, last), bin = start + lane - first;
        total += here, sum += here * bin, squares += here * bin * bin;
        const unsigned occupied = __ballot_sync(~0U, here > 0);
        if (occupied == 0) continue;
        low = min(low, start + __ffs(occupied) - 1), high = start + 31 - __clz(occupied);
      }
      if (k == 0) points = static_cast<float>(sum_over_warp(total));
      const auto moment = static_cast<float>(sum_over_warp(sum));
      const float spread = points * static_cast<float>(sum_over_warp(squares)) - moment * moment;
      if (spread > widest) widest = spread, axis = k;
      if (lane == k) own_low = min(low, high), own_high = high;
    }

    int room = kTilePoints * (first_tile(level + 1, 2 * node + 1) - first_tile(level, node));
    const int last = __shfl_sync(~0U, own_high, axis);
    int tie = last;
#pragma unroll 1
    for (int start = __shfl_sync(~0U, own_low, axis); start <= last; start += 32) {
      const int here = count_at(axis, start + lane, last), through = warp_inclusive_sum(here);
      const unsigned full = __ballot_sync(~0U, through >= room || start + lane == last);
      if (full == 0) {
        room -= __shfl_sync(~0U, through, 31);
        continue;
      }
      tie = start + __ffs(full) - 1;
      room -= __shfl_sync(~0U, through - here, tie - start);
      break;
    }
    __syncwarp();
#pragma unroll 1
    for (int bin = 4 * lane; bin <= mask; bin += 128) {
#pragma unroll
      for (int k = 0; k < kAxes; ++k) {
        *reinterpret_cast<uint4*>(counts_ + (k << level_bits_) + (node << bits | bin)) = {};
      }
    }

    // Lanes 0 to 15 now make the left child's cell, and the others the right one's.
    const int side = lane / 16, k = lane % 16;
    int low = __shfl_sync(~0U, own_low, k), high = __shfl_sync(~0U, own_high, k);
    if (k == axis) (side == 0 ? high : low) = tie;
    low <<= shift, high = ((high + 1) << shift) - 1;
    const unsigned shifts =
        or_over_warp(k < kAxes ? 1U << shift_for(low, high, bin_bits(level + 1)) : 0);
    const uint32_t child_shift = 31 - __clz(shifts);
    if (level + 1 < levels() && k < kAxes) {
      typename Nodes::Cell& child = nodes_.cells[(2 << level) + 2 * node + side];
      child.lows[k] = low, child.highs[k] = high;
      if (k == 0) child.shift = child_shift;
    }
    if (lane > 0) return;
    const uint32_t first_step = tie << shift, last_step = ((tie + 1) << shift) - 1;
    nodes_.splits[node] = {first_step << 24 | Key::byte_of(axis) << 12,
                           last_step << 24 | 0x800000 | child_shift};
    nodes_.room_for_ties[node] = room;
  }

  Nodes& nodes_;
  unsigned* const counts_;  // [axis][node][bin]
  const int tiles_;
  const int level_bits_;  // An axis has 2^level_bits_ counts for all the nodes of a level.
};

}  // namespace tile_sort
}  // namespace cuda
}  // namespace onecu
#endif
