// A block takes one chunk of a cloud. It drops repeated points with a hash table, shares the rest
// among tiles with a k-d tree, and fits a box to each tile. Which tile a point on a cut goes to,
// and the order of the chunks, differ between runs; no maximum notices.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/point_mlp/pruned/kd_tree.cuh"
#include "backends/cuda/point_mlp/pruned/sort_into_tiles.h"
#include "core/cuda_check.h"

namespace onecu {
namespace cuda {
namespace tile_sort {

// Shared memory holds in turn the hash table, the tree, and the index of the point at each
// position. Every card has room for the last. With more, the table and the histograms are larger.
constexpr size_t kLeastSharedBytes = kChunkPoints * sizeof(uint16_t);
constexpr size_t kMostSharedBytes = 160 * 1024;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
template <int kAxes>
struct Header {
  SortGrid<kAxes> grid;
  int count;
  int first_tile;
};

__device__ __forceinline__ void clear_words(uint32_t* words, int count) {
  for (int i = threadIdx.x; i < count / 4; i += kThreads) reinterpret_cast<uint4*>(words)[i] = {};
}

// A thread's points, of which it keeps those that are no repeats among the first `entered`.
template <int kAxes>
class OwnPoints {
 public:
  __device__ __forceinline__ OwnPoints(const ChunkPoints<kAxes>& points,
                                       const SortGrid<kAxes>& grid, const RepeatTable& table,
                                       int entered)
      : size_(points.size) {
    constexpr int kAtOnce = kAxes == 3 ? 2 : 1;  // The loads of this many rounds are in flight.
#pragma unroll
    for (int first = 0; first < kRounds; first += kAtOnce) {
      if (first * kThreads >= size_) continue;
      float own[kAtOnce][kAxes], other[kAtOnce][kAxes];
      int found[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) points.load(min(index(first + i), size_ - 1), own[i]);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        found[i] = index(first + i) < entered ? table.find_or_enter(own[i], index(first + i)) : -1;
        __syncwarp();  // Or the lanes stay apart after their probes.
        points.load(found[i] >= 0 ? found[i] : 0, other[i]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        TreeKey<kAxes> key{};
#pragma unroll
        for (int k = 0; k < kAxes; ++k) key.words[k / 3] |= grid.step_of(own[i][k], k) << k % 3 * 8;
        keys_[first + i] = key;
        const bool repeat = found[i] >= 0 && same_bits(own[i], other[i]);
        if (index(first + i) < size_ && !repeat) kept_ |= 1U << (first + i);
      }
    }
  }

  __device__ int count() const { return __popc(kept_); }

  // Calls visit(key, index) for each point that is kept.
  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round % 4 == 0 && round * kThreads >= size_) break;
      if (kept_ >> round & 1) visit(keys_[round], index(round));
    }
  }

 private:
  __device__ static int index(int round) { return round * kThreads + threadIdx.x; }

  const int size_;
  uint32_t kept_ = 0;  // A bit for each round.
  TreeKey<kAxes> keys_[kRounds] = {};
};

// Where a chunk's points have gone.
struct SortedChunk {
  const uint16_t* order;  // The index of the point at each position.
  int count;
  int first_tile;
};

// kLanes lanes fit a box to their points, and find each one's place in it. Each of the box's three
// directions follows the axis along which the points still vary most, and the other axes follow
// that one by least squares. So a tile on a slanted surface gets a flat box.
template <int kLanes, int kEach, int kAxes>
__device__ __forceinline__ void fit_box(float (&points)[kEach][kAxes], const float (&scales)[kAxes],
                                        TileBox& box, uint32_t (&places)[kEach]) {
  // A coordinate follows only if that explains so much of it. A slight slant widens the box.
  constexpr float kLeastExplained = 0.6F;
  const auto sum_of = [&](auto term) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += term(i);
    return sum_among_lanes<kLanes>(sum);
  };
  float centre[kAxes];
#pragma unroll
  for (int k = 0; k < kAxes; ++k) {
    centre[k] = sum_of([&](int i) { return points[i][k]; }) / kTilePoints;
#pragma unroll
    for (auto& point : points) point[k] -= centre[k];
  }
  const bool writes = threadIdx.x % kLanes == 0;
#pragma unroll 1
  for (int direction = 0; direction < 3; ++direction) {
    float along[kEach] = {}, squares = 0, widest = 0, spreads[kAxes];
#pragma unroll
    for (int k = 0; k < kAxes; ++k) {
      const float own = spreads[k] = sum_of([&](int i) { return points[i][k] * points[i][k]; });
      if (!(own * scales[k] * scales[k] > widest)) continue;
      squares = own, widest = own * scales[k] * scales[k];
#pragma unroll
      for (int i = 0; i < kEach; ++i) along[i] = points[i][k];
    }
    float low = INFINITY, high = -INFINITY;
#pragma unroll
    for (const float x : along) low = fminf(low, x), high = fmaxf(high, x);
    low = least_among_lanes<kLanes>(low), high = -least_among_lanes<kLanes>(-high);
    const float steps = __fdividef(256, high - low);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      places[i] |= min(__float2uint_rz((along[i] - low) * steps), 255U) << 8 * direction;
    }
#pragma unroll
    for (int k = 0; k < kAxes; ++k) {
      const float products = sum_of([&](int i) { return along[i] * points[i][k]; });
      float slope = squares > 1e-30F ? __fdividef(products, squares) : 0;
      if (k < 3 && slope * products < kLeastExplained * spreads[k]) slope = 0;
#pragma unroll
      for (int i = 0; i < kEach; ++i) points[i][k] -= slope * along[i];
      centre[k] += slope * (low + high) / 2;
      if (writes) box.reaches[direction][k] = slope * (high - low) / 2;
    }
  }
#pragma unroll
  for (int k = 0; k < kAxes; ++k) {
    if (writes) box.centre[k] = centre[k];
  }
}

// The last tile, and the padding after it, are filled by repeating the last point.
template <int kAxes>
__device__ __forceinline__ void write_tiles(const ChunkPoints<kAxes>& points,
                                            const SortedChunk& sorted, const float (&scales)[kAxes],
                                            int cloud, int first_row, const Tiles& tiles) {
  constexpr int kEach = kAxes == 3 ? 8 : 4, kLanes = kTilePoints / kEach;
  const int real_tiles = static_cast<int>(ceil_div(sorted.count, kTilePoints));
  const int all_tiles = static_cast<int>(round_up(real_tiles, kGroupTiles));
  for (int tile = threadIdx.x / kLanes; tile < all_tiles; tile += kThreads / kLanes) {
    const int lane = threadIdx.x % kLanes;
    const auto index = [&](int i) {
      return sorted.order[min(tile * kTilePoints + i * kLanes + lane, sorted.count - 1)];
    };
    float own[kEach][kAxes];
#pragma unroll
    for (int i = 0; i < kEach; ++i) points.gather(index(i), own[i]);
    const auto write_plane = [&](int plane, auto value) {
      if (tile >= real_tiles) return;
      auto* to = reinterpret_cast<float4*>(tiles.plane(sorted.first_tile + tile, plane)) + lane;
#pragma unroll
      for (int i = 0; i < kEach; i += 4) {
        __stcg(to + i / 4 * kLanes, float4{value(i), value(i + 1), value(i + 2), value(i + 3)});
      }
    };
    // Adding zero times a value turns an infinity into a NaN, and changes nothing else.
#pragma unroll
    for (int k = 0; k < kAxes; ++k) {
      if (points.has(k)) write_plane(1 + k, [&](int i) { return fmaf(own[i][k], 0, own[i][k]); });
    }
    if (tiles.numbers_rows)
      write_plane(1, [&](int i) { return __int_as_float(first_row + index(i)); });
    TileBox& box = tiles.boxes[sorted.first_tile + tile];
    uint32_t places[kEach] = {};
    fit_box<kLanes>(own, scales, box, places);
    write_plane(0, [&](int i) { return __uint_as_float(places[i]); });
    if (lane == 0) box.cloud = cloud, box.end = sorted.first_tile + real_tiles;
  }
}

// All threads call this together. `shared` has `words` words.
template <int kAxes>
__device__ __forceinline__ SortedChunk sort_chunk(const ChunkPoints<kAxes>& points,
                                                  const Tiles& tiles, uint32_t* shared, int words,
                                                  float (&scales)[kAxes]) {
  constexpr int kHeaderWords = 32, kNodeWords = (sizeof(TreeNodes<kAxes>) + 127) / 128 * 32;
  static_assert(sizeof(Header<kAxes>) <= kHeaderWords * sizeof(uint32_t), "");
  static_assert((kHeaderWords + kNodeWords + 6 * 8 * 256) * sizeof(uint32_t) <= kLeastSharedBytes,
                "every node has eight bins or more for each axis");
  auto& header = *reinterpret_cast<Header<kAxes>*>(shared);
  uint32_t* const space = shared + kHeaderWords;
  header.grid.fit(points, reinterpret_cast<float*>(space));
  if (threadIdx.x == 0) header.count = 0;
  clear_words(space, words - kHeaderWords);
  __syncthreads();
  OwnPoints<kAxes> own(points, header.grid, {space, words - kHeaderWords},
                       tiles.numbers_rows ? 0 : points.size);
  const int in_warp = sum_over_warp(own.count());
  if (threadIdx.x % 32 == 0) atomicAdd(&header.count, in_warp);
  __syncthreads();

  const int count = header.count;
  if (threadIdx.x == 0) {
    const auto groups = static_cast<int>(ceil_div(count, kGroupTiles * kTilePoints));
    header.first_tile = atomicAdd(&tiles.state->groups, groups) * kGroupTiles;
  }
  clear_words(space, words - kHeaderWords);
  __syncthreads();
  const KdTree<kAxes> tree(*reinterpret_cast<TreeNodes<kAxes>*>(space), space + kNodeWords,
                           words - kHeaderWords - kNodeWords,
                           static_cast<int>(ceil_div(count, kTilePoints)));
  using Key = TreeKey<kAxes>;
  own.for_each([&](const Key& key, int) { tree.count_in_root(key); });
#pragma unroll 1
  for (int level = 0; level < tree.levels(); ++level) {
    __syncthreads();
    tree.split_nodes(level);
    __syncthreads();
    if (level + 1 < tree.levels()) own.for_each([&](Key& key, int) { tree.descend(key, level); });
  }
  own.for_each([&](Key& key, int) { key.words[0] = tree.position_of(key); });

  auto* const order = reinterpret_cast<uint16_t*>(shared);
  const SortedChunk sorted{order, count, header.first_tile};
#pragma unroll
  for (int k = 0; k < kAxes; ++k) scales[k] = header.grid.scales[k];
  __syncthreads();
  own.for_each([&](const Key& key, int index) { order[key.words[0]] = index; });
  __syncthreads();
  return sorted;
}
#endif

template <int kAxes>
__global__ void __launch_bounds__(kThreads, 1)
    sort_into_tiles(const float* values, const Segments segments, const Tiles tiles,
                    int shared_words) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  extern __shared__ uint4 sort_shared[];
  // Cloud c has the blocks from begin(c) / kChunkPoints + c on, which are never too few.
  const int cloud = segments.find(int64_t{kChunkPoints} * (blockIdx.x + 1) - 1, kChunkPoints);
  const int64_t cloud_begin = segments.begin(cloud);
  const int64_t cloud_size = segments.end(cloud) - cloud_begin;
  const int part = static_cast<int>(blockIdx.x - cloud_begin / kChunkPoints - cloud);
  const int parts = max(1, static_cast<int>(ceil_div(cloud_size, kChunkPoints)));
  if (part >= parts) return;
  const int64_t begin = cloud_begin + cloud_size * part / parts;
  const int64_t end = cloud_begin + cloud_size * (part + 1) / parts;
  const int64_t first_sample = Tiles::samples_before(begin, cloud);
  const int64_t end_sample = Tiles::samples_before(end, cloud + (part + 1 == parts ? 1 : 0));
  if (threadIdx.x == 0 && part + 1 == parts) tiles.sample_offsets[cloud + 1] = end_sample;
  if (threadIdx.x == 0 && blockIdx.x == 0) tiles.sample_offsets[0] = 0;
  const int channels = kAxes == 3 ? 3 : tiles.channels;
  const int sample_count = static_cast<int>(end_sample - first_sample);
  float* const samples = tiles.samples + channels * first_sample;
  if (cloud_size == 0) {
    for (int i = threadIdx.x; i < channels * sample_count; i += kThreads) samples[i] = NAN;
    return;
  }

  const ChunkPoints<kAxes> points{values + channels * begin, static_cast<int>(end - begin),
                                  channels};
  float scales[kAxes];
  const SortedChunk sorted =
      sort_chunk(points, tiles, reinterpret_cast<uint32_t*>(sort_shared), shared_words, scales);
  for (int i = threadIdx.x; i < channels * sample_count; i += kThreads) {
    const int index = sorted.order[(i / channels * 2 + 1) * sorted.count / (2 * sample_count)];
    samples[i] = __ldg(points.values + channels * index + i % channels);
  }
  write_tiles(points, sorted, scales, cloud, static_cast<int>(begin), tiles);
#elif defined(__CUDA_ARCH__)
  __trap();
#endif
}

}  // namespace tile_sort

void sort_into_tiles(const float* points, const Segments& segments, const Tiles& tiles) {
  const size_t bytes = std::min(tile_sort::kMostSharedBytes, gpu_info().shared_bytes_per_block);
  require(bytes >= tile_sort::kLeastSharedBytes, "the card has too little shared memory to sort");
  const auto kernel =
      tiles.channels == 3 ? tile_sort::sort_into_tiles<3> : tile_sort::sort_into_tiles<6>;
  allow_shared_bytes(kernel, bytes);
  ONECU_CUDA_CALL(cudaMemsetAsync(tiles.state, 0, sizeof(TileState), current_stream()));
  const auto blocks = static_cast<unsigned>(Tiles::most_chunks(segments));
  kernel<<<blocks, tile_sort::kThreads, bytes, current_stream()>>>(
      points, segments, tiles, static_cast<int>(bytes / sizeof(uint32_t)));
  check_launch("sort_into_tiles");
}

}  // namespace cuda
}  // namespace onecu
