// A k-d tree over a chunk's points, whose leaves are its tiles. A block builds it one level at a
// time, and no point moves: each stays in its thread's registers, with the number of its node.
//
// For each level, the points count themselves into a histogram for each node and axis. Some lanes
// then take a node, pick the axis along which its points vary most, and find the bin in which the
// lower child's tiles become full. The points of that bin go there for as long as there is room.
// The lower child of node n is 2n + 1, since a sign bit chooses it.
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
};

// The tree's nodes, in shared memory.
template <int kAxes>
struct TreeNodes {
  static constexpr int kMostLeaves = kChunkPoints / kTilePoints;
  static_assert(kMostLeaves / 2 <= 256, "the number of a node that is split fits a byte");

  // A node's histograms count step >> shift. They wrap around, and start at the lowest steps.
  struct Cell {
    uint8_t lows[kAxes], shift;
  };
  // The dot product of `selector` with a key's bytes, plus `offset`, is from 0 to 127 in the bin
  // that is cut, and negative below it. The top bit of `selector` chooses the key's second word,
  // and the low bits of `offset` are the children's shift.
  struct alignas(8) Split {
    uint32_t selector, offset;
  };

  Cell cells[kMostLeaves];  // Node n of level l is at 2^l + n.
  Split splits[kMostLeaves / 2];
  int ties[kMostLeaves / 2];  // They count up to 0 while the lower child has room.
  int filled[kMostLeaves];    // The points of each leaf so far.
};

template <int kAxes>
class KdTree {
 public:
  using Key = TreeKey<kAxes>;
  using Nodes = TreeNodes<kAxes>;

  // `counts` has room for `words` counts. They and `nodes` must be zeros.
  __device__ KdTree(Nodes& nodes, unsigned* counts, int words, int tiles)
      : nodes_(nodes),
        counts_(counts),
        tiles_(tiles),
        level_bits_(31 - __clz(min(words / kAxes, 8 * kThreads))) {}

  __device__ int levels() const { return 32 - __clz(tiles_ - 1); }

  __device__ __forceinline__ void count_in_root(const Key& key) const { count(key, 0, 0, 0); }

  // All threads call this together, between two barriers. It leaves zeros for the next level. A
  // thread has eight neighbouring bins of each of a node's histograms.
  __device__ __forceinline__ void split_nodes(int level) const {
    const int bits = bin_bits(level), lanes = 1 << (bits - 3), child_bits = bin_bits(level + 1);
    const int node = threadIdx.x >> (bits - 3), part = threadIdx.x & (lanes - 1);
    if (node >= 1 << level) return;
    const typename Nodes::Cell& cell = nodes_.cells[(1 << level) + node];
    typename Nodes::Cell* children = nodes_.cells + (2 << level) + 2 * node;
    const bool has_children = level + 1 < levels();
    const int shift = cell.shift;
    const auto first_bin = [&](int k) { return (cell.lows[k] >> shift & ~7) + 8 * part; };
    const auto bins_of = [&](int k) {
      return reinterpret_cast<EightBins*>(counts_ + (k << level_bits_) +
                                          (node << bits | (first_bin(k) & (8 * lanes - 1))));
    };
    const auto sum_of_node = [&](unsigned value) {
      for (int other = 1; other < lanes; other *= 2) value += __shfl_xor_sync(~0U, value, other);
      return value;
    };
    int axis = 0, low = 0, high = 0, child_shift = 0;
    float widest = -INFINITY;
    unsigned points = 0;
#pragma unroll
    for (int k = 0; k < kAxes; ++k) {
      const EightBins own = *bins_of(k);
      unsigned total = 0, sum = 0, squares = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        total += own.at[i], sum += own.at[i] * i, squares += own.at[i] * i * i;
      if (k == 0) points = sum_of_node(total);
      const auto moment = static_cast<float>(sum_of_node(sum + 8 * part * total));
      squares = sum_of_node(squares + 16 * part * (sum + 4 * part * total));
      const float spread = static_cast<float>(points) * squares - moment * moment;
      // A bit for each of the node's lanes that has points, with the first lane's on top.
      const unsigned occupied = max(
          __brev(__ballot_sync(~0U, total > 0)) << (threadIdx.x % 32 - part) >> (32 - lanes), 1U);
      const int own_low = (first_bin(k) + 8 * (__clz(occupied) + lanes - 32 - part)) << shift;
      const int own_high = ((first_bin(k) + 8 * (lanes - __ffs(occupied) - part + 1)) << shift) - 1;
      if (has_children && part == 0) children[0].lows[k] = children[1].lows[k] = own_low;
      // Only the axes that are not cut bear on the children's shift as they are.
      const bool is_widest = spread > widest;
      child_shift = least_shift(child_shift, is_widest ? low : own_low, is_widest ? high : own_high,
                                child_bits);
      if (is_widest) widest = spread, axis = k, low = own_low, high = own_high;
    }

    const EightBins own = *bins_of(axis);
#pragma unroll
    for (int k = 0; k < kAxes; ++k) *bins_of(k) = {};
    int total = 0;
#pragma unroll
    for (const unsigned count : own.at) total += count;
    int through = total;
    for (int distance = 1; distance < lanes; distance *= 2) {
      const int lower = __shfl_up_sync(~0U, through, distance);
      if (part >= distance) through += lower;
    }
    __syncwarp();
    // The other child is filled first, so that only the chunk's last tile can be short.
    const int upper_tiles = first_tile(level + 1, 2 * node + 1) - first_tile(level, node);
    const int room = static_cast<int>(points) - kTilePoints * upper_tiles;
    // The lane that has the lower child's last point, or else the node's first, makes the cut.
    const int last = max(room, 1);
    if (last <= through - total || last > through) return;
    int tie = first_bin(axis), before = through - total;
#pragma unroll
    for (int i = 0, running = before; i < 7; ++i) {
      running += own.at[i];
      if (running < last) ++tie, before = running;
    }
    const int first_step = tie << shift, last_step = ((tie + 1) << shift) - 1;
    child_shift = least_shift(least_shift(child_shift, low, last_step, child_bits), first_step,
                              high, child_bits);
    if (has_children)
      children[0].lows[axis] = first_step, children[0].shift = children[1].shift = child_shift;
    nodes_.splits[node] = {128U >> shift << axis % 3 * 8 | axis / 3U << 31,
                           static_cast<uint32_t>((has_children ? child_shift : 0) - 128 * tie)};
    nodes_.ties[node] = before - room;
  }

  // Moves a point from a node of `level` to its child, and counts it there.
  __device__ __forceinline__ void descend(Key& key, int level) const {
    unsigned shift;
    const unsigned child = child_of(key, shift);
    key.words[0] = __byte_perm(key.words[0], child, 0x4210);
    count(key, level + 1, child, shift);
  }

  // The position of a point among those of all tiles, once the last level has been split.
  __device__ __forceinline__ int position_of(const Key& key) const {
    unsigned shift;
    const unsigned leaf = tiles_ > 1 ? child_of(key, shift) : 0;
    return kTilePoints * first_tile(levels(), leaf) + atomicAdd(&nodes_.filled[leaf], 1);
  }

 private:
  struct alignas(16) EightBins {
    unsigned at[8];
  };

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
    const unsigned node_offset = node * (4U << bits), masks = ((1 << bits) - 1) * 0x010101;
#pragma unroll
    for (int k = 0; k < kAxes; ++k) {
      // These offsets are in bytes. A bin's bits never reach into the next step: see least_shift().
      const unsigned bins = __funnelshift_r(key.words[k / 3], 0, shift) & masks;
      char* const first = reinterpret_cast<char*>(counts_ + (k << level_bits_));
      atomicAdd(reinterpret_cast<unsigned*>(first + __dp4a(bins, 4U << k % 3 * 8, node_offset)), 1);
    }
  }

  __device__ __forceinline__ unsigned child_of(const Key& key, unsigned& shift) const {
    const unsigned node = key.words[0] >> 24;
    const typename Nodes::Split split = nodes_.splits[node];
    unsigned side = __dp4a(split.selector >> 31 != 0 ? key.words[kAxes / 3 - 1] : key.words[0],
                           split.selector, split.offset);
    if (side < 128) side = atomicAdd(&nodes_.ties[node], 1);
    shift = split.offset;
    return __funnelshift_l(side, node, 1);
  }

  // The least shift from `shift` on with which the steps from `low` to `high` fit the bins, of
  // which the first is a multiple of eight. It is at most 8 - bits.
  __device__ static int least_shift(int shift, int low, int high, int bits) {
    while ((high >> shift) - (low >> shift & ~7) >= 1 << bits) ++shift;
    return shift;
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
