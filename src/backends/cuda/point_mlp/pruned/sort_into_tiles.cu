// A block takes one chunk of a cloud. It drops repeated points with a hash table, sorts the rest by
// counting into 32 x 32 x 32 cells along a Hilbert curve, and cuts that order into tiles. The order
// within a cell, and of the chunks, differs between runs; no maximum notices.
#include "backends/cuda/point_mlp/cloud_runs.cuh"
#include "backends/cuda/point_mlp/pruned/sort_into_tiles.h"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace tile_sort {

constexpr int kThreads = 1024;
constexpr int kPointsEach = kChunkPoints / kThreads;
constexpr int kAxisBits = 5;
constexpr int kCountWords = (1 << 3 * kAxisBits) / 2;  // Two 16-bit counts to a word.
constexpr int kMostHashSlots = 48 * 1024;
static_assert(kPointsEach <= 32 && kChunkPoints <= 0x8000, "a bit a point, and 15 for an index");

struct Shared {
  float warp_lows[6][32];  // Of x, y, z, then of their negatives.
  float sample_lows[6][32];
  float grid_lows[6];
  int warp_totals[32];
  int first_tile;
  alignas(16) uint32_t words[kMostHashSlots];  // The hash table, and later the cells' counts.
};
constexpr size_t kFixedBytes = offsetof(Shared, words);
static_assert(kFixedBytes + kCountWords * sizeof(uint32_t) <= kLeastSortSharedBytes, "");

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
struct Bounds {
  float lows[6] = {INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, INFINITY};

  __device__ __forceinline__ void include(const TilePoint& point) {
#pragma unroll
    for (int k = 0; k < 6; ++k) lows[k] = fminf(lows[k], k < 3 ? point.xyz[k] : -point.xyz[k - 3]);
  }
  __device__ __forceinline__ void merge_among(int lanes) {
#pragma unroll
    for (int other = 1; other < lanes; other *= 2) {
#pragma unroll
      for (float& low : lows) low = fminf(low, __shfl_xor_sync(~0U, low, other));
    }
  }
  __device__ float reach(int axis) const { return -0.5F * lows[axis + 3] - 0.5F * lows[axis]; }
  // Which of `steps` equal parts of twice `reach` holds x; the nearest one for any other x.
  __device__ unsigned step_of(float x, int axis, float reach, unsigned steps) const {
    return min(__float2uint_rz((x - lows[axis]) * __fdividef(0.5F * steps, reach)), steps - 1);
  }
};

// Moves bit i of a five-bit number to bit 3i.
__device__ __forceinline__ unsigned spread_bits(unsigned bits) {
  return ((bits * 0x101 & 0x100f) * 0x11 & 0x10c3) * 5 & 0x1249;
}

// Skilling's transform (Programming the Hilbert curve, 2004), with the axes' bits interleaved.
__device__ __forceinline__ unsigned hilbert_index(unsigned (&x)[3]) {
#pragma unroll
  for (unsigned bit = 1U << (kAxisBits - 1); bit > 1; bit /= 2) {
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      const unsigned swapped = (x[0] ^ x[k]) & (bit - 1);
      if (x[k] & bit) {
        x[0] ^= bit - 1;
      } else if (k > 0) {
        x[0] ^= swapped, x[k] ^= swapped;
      }
    }
  }
  unsigned gray = 0;
#pragma unroll
  for (const unsigned bits : x) gray = 2 * gray + spread_bits(bits);
#pragma unroll
  for (int shift = 1; shift < 3 * kAxisBits; shift *= 2) gray ^= gray >> shift;
  return gray;
}

// The lowest of 32 values after `skipped` others, for a whole warp. None may be a NaN.
__device__ __forceinline__ float lowest_but(int skipped, const float* values) {
  const int lane = threadIdx.x % 32;
  int lower = 0;
#pragma unroll 8
  for (int i = 0; i < 32; ++i)
    lower += values[i] < values[lane] || (values[i] == values[lane] && i < lane);
  return values[__ffs(__ballot_sync(~0U, lower == skipped)) - 1];
}

class Chunk {
 public:
  __device__ Chunk(const float* points, int size, Shared& shared, int hash_slots)
      : points_(points), size_(size), shared_(shared), hash_slots_(hash_slots) {}

  // Returns the box around all points but the far outliers, which would leave the rest in one cell.
  __device__ __forceinline__ Bounds drop_repeats() {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    Bounds all, sample;
    sample.include(load((32 * lane + warp) * size_ / kThreads));
    clear_words(hash_slots_);
    for_each_point([&](int round, const TilePoint& point) {
      all.include(point);
      if (is_repeat(point, round * kThreads + threadIdx.x)) dropped_ |= 1U << round;
    });
    all.merge_among(32);
    sample.merge_among(32);
#pragma unroll
    for (int k = 0; k < 6; ++k) {
      if (lane == 0)
        shared_.warp_lows[k][warp] = all.lows[k], shared_.sample_lows[k][warp] = sample.lows[k];
    }
    __syncthreads();
    // Each warp has sampled the whole chunk. The median of their boxes leaves out about one point
    // in 50 on each side, and is widened by half its size.
    if (warp < 6) {
      const float low = lowest_but(16, shared_.sample_lows[warp]);
      const float size = -lowest_but(16, shared_.sample_lows[(warp + 3) % 6]) - low;
      const float lowest = lowest_but(0, shared_.warp_lows[warp]);
      if (lane == 0) shared_.grid_lows[warp] = size > 0 ? fmaxf(lowest, low - size / 2) : lowest;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 6; ++k) all.lows[k] = shared_.grid_lows[k];
    return all;
  }

  // Leaves each cell's first position in place of its count, and returns the number of points.
  __device__ __forceinline__ int count_cells(const Bounds& bounds, uint16_t* cells) {
    clear_words(kCountWords);
    const float reach = fmaxf(bounds.reach(0), fmaxf(bounds.reach(1), bounds.reach(2)));
    for_each_point([&](int round, const TilePoint& point) {
      unsigned steps[3];
#pragma unroll
      for (int k = 0; k < 3; ++k) steps[k] = bounds.step_of(point.xyz[k], k, reach, 1 << kAxisBits);
      const unsigned cell = hilbert_index(steps);
      cells[round] = cell;
      count_one(cell);
    });
    __syncthreads();

    constexpr int kWordsEach = kCountWords / kThreads;
    struct alignas(16) Words {
      uint32_t pairs[kWordsEach];
    };
    Words own = reinterpret_cast<Words*>(shared_.words)[threadIdx.x];
    int total = 0;
#pragma unroll
    for (uint32_t& pair : own.pairs) {
      const uint32_t both = (pair & 0xffff) + (pair >> 16);
      pair = total * 0x10001 + (pair << 16);
      total += both;
    }
    const int through_lane = warp_inclusive_sum(total);
    if (threadIdx.x % 32 == 31) shared_.warp_totals[threadIdx.x / 32] = through_lane;
    __syncthreads();
    const int through_warp = warp_inclusive_sum(shared_.warp_totals[threadIdx.x % 32]);
    const int before = __shfl_sync(~0U, through_warp, threadIdx.x / 32) -
                       shared_.warp_totals[threadIdx.x / 32] + through_lane - total;
#pragma unroll
    for (uint32_t& pair : own.pairs) pair += before * 0x10001U;
    reinterpret_cast<Words*>(shared_.words)[threadIdx.x] = own;
    return __shfl_sync(~0U, through_warp, 31);
  }

  __device__ __forceinline__ void scatter(const uint16_t* cells, TilePoint* sorted) {
    for_each_point(
        [&](int round, const TilePoint& point) { sorted[count_one(cells[round])] = point; });
  }

 private:
  __device__ __forceinline__ TilePoint load(int index) const {
    const float* xyz = points_ + 3 * index;
    return {{__ldg(xyz), __ldg(xyz + 1), __ldg(xyz + 2)}, 0};
  }

  // Visits this thread's points that have not been dropped, loading two rounds ahead.
  template <class Visit>
  __device__ __forceinline__ void for_each_point(const Visit& visit) const {
    int index = threadIdx.x;
    TilePoint point = load(min(index, size_ - 1));
    TilePoint next = load(min(index + kThreads, size_ - 1));
#pragma unroll 3
    for (int round = 0; index < size_; ++round, index += kThreads) {
      const TilePoint later = load(min(index + 2 * kThreads, size_ - 1));
      if ((dropped_ >> round & 1) == 0) visit(round, point);
      point = next, next = later;
    }
  }

  __device__ __forceinline__ void clear_words(int count) const {
    for (int i = threadIdx.x; i < count / 4; i += kThreads) {
      reinterpret_cast<uint4*>(shared_.words)[i] = {};
    }
    __syncthreads();
  }

  // Returns the count before.
  __device__ unsigned count_one(unsigned cell) const {
    const unsigned shift = cell % 2 * 16;
    return atomicAdd(&shared_.words[cell / 2], 1U << shift) >> shift & 0xffff;
  }

  // True only if a point with the same bits is in the table, and so is kept. In a crowded table a
  // repeat may go unnoticed. An entry is part of the hash above the point's index.
  __device__ __forceinline__ bool is_repeat(const TilePoint& point, int index) const {
    constexpr int kProbes = 8;
    uint32_t hash = 0;
#pragma unroll
    for (const float x : point.xyz) {
      hash = (hash ^ __float_as_uint(x)) * 0x9e3779b1U;
      hash ^= hash >> 15;
    }
    const uint32_t entry = hash << 16 | 0x8000 | index;
    uint32_t found = 0;
#pragma unroll 1
    for (int probe = 0; probe < kProbes; ++probe) {
      hash = hash * 0x2c9277b5U + 1;
      found = atomicCAS(&shared_.words[__umulhi(hash, hash_slots_)], 0, entry);
      if (found == 0 || (found ^ entry) < 0x8000) break;
    }
    if ((found ^ entry) >= 0x8000) return false;
    const TilePoint other = load(found & 0x7fff);
    bool same = true;
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      same &= __float_as_uint(point.xyz[k]) == __float_as_uint(other.xyz[k]);
    }
    return same;
  }

  const float* points_;
  const int size_;
  Shared& shared_;
  const int hash_slots_;
  uint32_t dropped_ = 0;  // A bit for each round.
};

// Eight lanes take a tile. They fill the last one by repeating the last point.
__device__ __forceinline__ void box_tiles(int cloud, int count, int tiles, int end,
                                          TilePoint* sorted, TileBox* boxes) {
  constexpr int kLanes = 8;
  for (int tile = threadIdx.x / kLanes; tile < tiles; tile += kThreads / kLanes) {
    const int first = tile * kTilePoints + threadIdx.x % kLanes;
    const bool real = tile * kTilePoints < count;
    TilePoint points[kTilePoints / kLanes] = {};
    Bounds bounds;
#pragma unroll
    for (int i = 0; i < kTilePoints / kLanes; ++i) {
      if (real) points[i] = sorted[min(first + kLanes * i, count - 1)];
      bounds.include(points[i]);
    }
    bounds.merge_among(kLanes);
    __syncwarp();
    TileBox box{{}, cloud, {}, end};
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      box.reach[k] = bounds.reach(k);
      box.centre[k] = bounds.lows[k] + box.reach[k];
#pragma unroll
      for (TilePoint& point : points) {
        point.place |= bounds.step_of(point.xyz[k], k, box.reach[k], 256) << 8 * k;
      }
    }
    if (threadIdx.x % kLanes == 0) boxes[tile] = box;
#pragma unroll
    for (int i = 0; i < kTilePoints / kLanes; ++i) {
      if (real) sorted[first + kLanes * i] = points[i];
    }
  }
}
#endif

__global__ void __launch_bounds__(kThreads, 1)
    sort_into_tiles(const float* points, const Segments segments, const Tiles tiles,
                    int hash_slots) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  extern __shared__ Shared sort_shared[];
  Shared& shared = sort_shared[0];
  // Cloud c has the blocks from begin(c) / kChunkPoints + c on, which are never too few.
  const int cloud = segments.find(int64_t{kChunkPoints} * (blockIdx.x + 1) - 1, kChunkPoints);
  const int64_t cloud_begin = segments.begin(cloud);
  const int64_t cloud_size = segments.end(cloud) - cloud_begin;
  const int part = static_cast<int>(blockIdx.x - cloud_begin / kChunkPoints - cloud);
  const int parts = max(1, static_cast<int>(ceil_div(cloud_size, kChunkPoints)));
  if (part >= parts) return;
  const int64_t begin = cloud_begin + cloud_size * part / parts;
  const int64_t end = cloud_begin + cloud_size * (part + 1) / parts;
  const int64_t first_sample = begin / kPointsPerSample + cloud;
  const int64_t end_sample = end / kPointsPerSample + cloud + (part + 1 == parts ? 1 : 0);
  if (threadIdx.x == 0 && part + 1 == parts) tiles.sample_offsets[cloud + 1] = end_sample;
  if (threadIdx.x == 0 && blockIdx.x == 0) tiles.sample_offsets[0] = 0;
  if (cloud_size == 0) {
    if (threadIdx.x < 3) tiles.samples[3 * first_sample + threadIdx.x] = NAN;
    return;
  }

  Chunk chunk(points + 3 * begin, static_cast<int>(end - begin), shared, hash_slots);
  uint16_t cells[kPointsEach];
  const int count = chunk.count_cells(chunk.drop_repeats(), cells);
  const int groups = static_cast<int>(ceil_div(count, kGroupTiles * kTilePoints));
  if (threadIdx.x == 0) shared.first_tile = atomicAdd(tiles.group_count, groups) * kGroupTiles;
  __syncthreads();
  TilePoint* sorted = tiles.points + int64_t{kTilePoints} * shared.first_tile;
  chunk.scatter(cells, sorted);
  __syncthreads();

  const int samples = static_cast<int>(end_sample - first_sample);
  for (int i = threadIdx.x; i < 3 * samples; i += kThreads) {
    tiles.samples[3 * first_sample + i] =
        sorted[(i / 3 * 2 + 1) * count / (2 * samples)].xyz[i % 3];
  }
  __syncthreads();
  const int end_tile = shared.first_tile + static_cast<int>(ceil_div(count, kTilePoints));
  box_tiles(cloud, count, groups * kGroupTiles, end_tile, sorted, tiles.boxes + shared.first_tile);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace tile_sort

void sort_into_tiles(const float* points, const Segments& segments, const Tiles& tiles) {
  size_t bytes = std::min(sizeof(tile_sort::Shared), gpu_info().shared_bytes_per_block);
  const int hash_slots = static_cast<int>((bytes - tile_sort::kFixedBytes) / sizeof(uint32_t));
  const auto kernel = tile_sort::sort_into_tiles;
  ONECU_CUDA_CALL(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  ONECU_CUDA_CALL(cudaMemsetAsync(tiles.group_count, 0, sizeof(int), current_stream()));
  const auto blocks = static_cast<unsigned>(Tiles::most_chunks(segments));
  kernel<<<blocks, tile_sort::kThreads, bytes, current_stream()>>>(points, segments, tiles,
                                                                   hash_slots);
  check_launch("sort_into_tiles");
}

}  // namespace cuda
}  // namespace onecu
