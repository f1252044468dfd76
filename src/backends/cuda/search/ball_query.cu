// Both kernels go through a cloud in order, and end when their balls are full. With many centres, a
// thread takes one of them, and looks only at the points in the slabs around it. With few, that
// would leave the GPU idle, so a warp shares the points of its centres among its lanes.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/search/ball_query.h"
#include "backends/cuda/search/slab_tile.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kMaxSlabBallThreads = 256;
constexpr int kBallListBytes = 34 * 1024;  // With the tile, it stays under any card's 48 KB.
// With fewer points in a cloud, or centres in the batch, the scan by warps is faster.
constexpr int kFewestSlabPoints = 1024, kFewestSlabCentres = 16384;

// A ball's indices wait in shared memory, so that they can be written as whole rows.
using ListedIndex = uint16_t;

// An odd number of words, which spreads the lists over the banks.
__host__ __device__ constexpr int ball_list_stride(int count) { return 2 * ((count + 1) / 2 | 1); }

__global__ void __launch_bounds__(kMaxSlabBallThreads)
    balls_by_thread(SearchArgs args, float squared_radius) {
  __shared__ SlabTile tile;
  extern __shared__ ListedIndex ball_lists[];
  ptx::wait_for_earlier_kernels();
  const BlockOfQueries block(args, blockDim.x);
  if (block.count <= 0) return;
  const int own = threadIdx.x, lane = own % 32, stride = ball_list_stride(args.count);
  const float3 centre = load_point(block.xyz, min(own, block.count - 1));
  const Slabs slabs(centre);
  SlabRange range = slabs.around(centre, squared_radius);
  const int begin = own * stride, end = begin + (own < block.count ? args.count : 0);
  int next = begin;
  for (int start = 0; start < block.point_count && __syncthreads_or(next < end) != 0;
       start += SlabTile::kPoints) {
    const int left = block.point_count - start;
    tile.fill(slabs, block.points + int64_t{3} * start, left);
    __syncthreads();
    for (int word = 0; word < SlabTile::words_for(left); ++word) {
      if (next == end) range.end[0] = 0;
      tile.for_each_in(range, word, [&](const float3& point, int place) {
        if ((squared_distance(point, centre) <= squared_radius) & (next < end))
          ball_lists[next++] = start + 32 * word + place;
      });
    }
  }

  if (next == begin) ball_lists[begin] = 0;
  __syncwarp();
  for (int ball = own - lane; ball < min(own - lane + 32, block.count); ++ball) {
    const int found = __shfl_sync(kWholeWarp, next - begin, ball % 32);
    for (int place = lane; place < args.count; place += 32) {
      block.found.set(ball * args.count + place,
                      ball_lists[ball * stride + (place < found ? place : 0)]);
    }
  }
}

// Returns 0 if that kernel does not suit the search.
unsigned threads_for_slabs(const SearchArgs& args) {
  const CloudRows &points = args.points.rows, &centres = args.queries.rows;
  if (points.largest < kFewestSlabPoints || points.largest > UINT16_MAX + 1 ||
      centres.largest * centres.clouds() < kFewestSlabCentres)
    return 0;
  for (const unsigned threads : {kMaxSlabBallThreads, kMaxSlabBallThreads / 2}) {
    const size_t bytes = sizeof(ListedIndex) * threads * ball_list_stride(args.count);
    if (bytes <= kBallListBytes && threads <= centres.largest) return threads;
  }
  return 0;
}

constexpr int kBallWarps = 4;

// A ballot gives each point inside a ball its place.
template <int kBallsPerWarp, int kPointsPerLane>
__global__ void __launch_bounds__(32 * kBallWarps)
    balls_by_warp(SearchArgs args, float squared_radius) {
  ptx::wait_for_earlier_kernels();
  const BlockOfQueries block(args, kBallsPerWarp * kBallWarps);
  const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * kBallsPerWarp;
  if (first >= block.count) return;
  const IndexWriter writer = block.found.from(int64_t{first} * args.count);
  float3 centres[kBallsPerWarp];
  int found[kBallsPerWarp];
#pragma unroll
  for (int ball = 0; ball < kBallsPerWarp; ++ball) {
    centres[ball] = load_point(block.xyz, min(first + ball, block.count - 1));
    found[ball] = first + ball < block.count ? 0 : args.count;
  }

  for (int start = lane, fewest = 0; start - lane < block.point_count && fewest < args.count;
       start += 32 * kPointsPerLane) {
    float3 points[kPointsPerLane];
#pragma unroll
    for (int i = 0; i < kPointsPerLane; ++i) {
      const int index = start + 32 * i;
      points[i] = load_point(block.points, min(index, block.point_count - 1));
      if (index >= block.point_count) points[i].x = NAN;
    }
    fewest = args.count;
#pragma unroll
    for (int ball = 0; ball < kBallsPerWarp; ++ball) {
      if (found[ball] >= args.count) continue;
      unsigned inside[kPointsPerLane];
#pragma unroll
      for (int i = 0; i < kPointsPerLane; ++i) {
        inside[i] =
            __ballot_sync(kWholeWarp, squared_distance(points[i], centres[ball]) <= squared_radius);
      }
#pragma unroll
      for (int i = 0; i < kPointsPerLane; ++i) {
        if (inside[i] == 0) continue;
        const int place = found[ball] + __popc(inside[i] & ((1U << lane) - 1));
        if ((inside[i] >> lane & 1) != 0 && place < args.count)
          writer.set(ball * args.count + place, start + 32 * i);
        found[ball] += __popc(inside[i]);
      }
      fewest = min(fewest, found[ball]);
    }
  }

  __syncwarp();
#pragma unroll
  for (int ball = 0; ball < kBallsPerWarp; ++ball) {
    const IndexWriter own = writer.from(ball * args.count);
    for (int place = found[ball] + lane; place < args.count; place += 32)
      own.set(place, found[ball] > 0 ? own.indices[0] : 0);
  }
}

template <int kBallsPerWarp, int kPointsPerLane>
void launch_by_warp(const SearchArgs& args, float squared_radius) {
  const unsigned blocks = blocks_for_queries(args.queries.rows, kBallsPerWarp * kBallWarps);
  launch_pdl_in_graph("ball_query", balls_by_warp<kBallsPerWarp, kPointsPerLane>,
                      {blocks, 32 * kBallWarps, 0}, args, squared_radius);
}

}  // namespace search

void ball_query(const SearchArgs& args, float squared_radius) {
  const CloudRows& centres = args.queries.rows;
  if (const unsigned threads = search::threads_for_slabs(args)) {
    const size_t bytes =
        sizeof(search::ListedIndex) * threads * search::ball_list_stride(args.count);
    launch_pdl_in_graph("ball_query", search::balls_by_thread,
                        {search::blocks_for_queries(centres, threads), threads, bytes}, args,
                        squared_radius);
  } else if (centres.largest * centres.clouds() <= 16 * gpu_info().multiprocessors) {
    // So few warps wait for their loads, and more of those in flight shorten that.
    search::launch_by_warp<1, 16>(args, squared_radius);
  } else {
    search::launch_by_warp<4, 4>(args, squared_radius);
  }
}

}  // namespace cuda
}  // namespace onecu
