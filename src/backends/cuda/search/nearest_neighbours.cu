// The k nearest points of each query. A squared distance orders as its bits do, and the GPU's one
// NaN comes after infinity.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/search/nearest_neighbours.h"
#include "backends/cuda/search/slab_tile.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kNearestThreads = 256;
constexpr int kFewNeighbours = 3;

// A thread keeps one query's nearest three in registers. Only a point that is nearer than the third
// can enter, so the range of slabs that it looks at keeps shrinking.
__global__ void __launch_bounds__(kNearestThreads) nearest_by_thread(SearchArgs args) {
  __shared__ SlabTile tile;
  ptx::wait_for_earlier_kernels();
  const BlockOfQueries block(args, kNearestThreads);
  if (block.count <= 0) return;
  const float3 query = load_point(block.xyz, min(static_cast<int>(threadIdx.x), block.count - 1));
  const Slabs slabs(query);
  unsigned kept[kFewNeighbours] = {UINT_MAX, UINT_MAX, UINT_MAX};
  int indices[kFewNeighbours] = {};
  for (int start = 0; start < block.point_count; start += SlabTile::kPoints) {
    const int left = block.point_count - start;
    __syncthreads();
    tile.fill(slabs, block.points + int64_t{3} * start, left);
    __syncthreads();
    SlabRange range;
    for (int word = 0; word < SlabTile::words_for(left); ++word) {
      // The third's distance changes less and less often.
      if (word % 4 == 0 || (start == 0 && word < 4))
        range = slabs.around(query, __uint_as_float(kept[2]));
      tile.for_each_in(range, word, [&](const float3& point, int place) {
        const unsigned bits = __float_as_uint(squared_distance(point, query));
        const int index = start + 32 * word + place;
        const bool is_first = bits < kept[0], is_second = bits < kept[1];
        indices[2] = is_second ? indices[1] : (bits < kept[2] ? index : indices[2]);
        indices[1] = is_first ? indices[0] : (is_second ? index : indices[1]);
        indices[0] = is_first ? index : indices[0];
        kept[2] = min(kept[2], max(kept[1], bits));
        kept[1] = min(kept[1], max(kept[0], bits));
        kept[0] = min(kept[0], bits);
      });
    }
  }
  if (threadIdx.x >= block.count) return;
#pragma unroll
  for (int i = 0; i < kFewNeighbours; ++i) {
    if (i < args.count)
      block.found.set(threadIdx.x * args.count + i,
                      i < block.point_count ? indices[i] : indices[0]);
  }
}

// A warp keeps one query's nearest 32 in order, one in each lane, as keys of distance and index.
// For more, it scans the cloud again for the 32 that come next.
__global__ void __launch_bounds__(kNearestThreads) nearest_by_warp(SearchArgs args) {
  using Key = unsigned long long;
  constexpr Key kNoKey = ~Key{0};
  ptx::wait_for_earlier_kernels();
  const BlockOfQueries block(args, kNearestThreads / 32);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  if (warp >= block.count) return;
  const float3 query = load_point(block.xyz, warp);
  const IndexWriter found = block.found.from(int64_t{warp} * args.count);
  const int wanted = min(args.count, block.point_count);
  Key least = 0;
  for (int done = 0; done < wanted; done += 32) {
    const int last = min(wanted - done, 32) - 1;
    Key own = kNoKey, limit = kNoKey;
    for (int index = lane; index - lane < block.point_count; index += 32) {
      Key key = kNoKey;
      if (index < block.point_count) {
        const float distance = squared_distance(load_point(block.points, index), query);
        key = Key{__float_as_uint(distance)} << 32 | static_cast<unsigned>(index);
      }
      unsigned nearer = __ballot_sync(kWholeWarp, key >= least && key < limit);
      if (nearer == 0) continue;
      for (; nearer != 0; nearer &= nearer - 1) {
        const Key entering = __shfl_sync(kWholeWarp, key, __ffs(nearer) - 1);
        const Key before = __shfl_up_sync(kWholeWarp, own, 1);
        if (entering < own) own = lane > 0 && entering < before ? before : entering;
      }
      limit = __shfl_sync(kWholeWarp, own, last);
    }
    if (lane <= last) found.set(done + lane, static_cast<int32_t>(own));
    least = limit + 1;
  }
  __syncwarp();
  for (int place = wanted + lane; place < args.count; place += 32)
    found.set(place, found.indices[0]);
}

}  // namespace search

void nearest_neighbours(const SearchArgs& args) {
  const bool are_few = args.count <= search::kFewNeighbours;
  const unsigned blocks = search::blocks_for_queries(
      args.queries.rows, are_few ? search::kNearestThreads : search::kNearestThreads / 32);
  launch_pdl_in_graph("nearest_neighbours",
                      are_few ? search::nearest_by_thread : search::nearest_by_warp,
                      {blocks, search::kNearestThreads, 0}, args);
}

}  // namespace cuda
}  // namespace onecu
