// A warp scans its cloud in order, 128 points at a time, for four centres at once. A ballot gives
// each point inside a ball its place, and the scan ends when all four balls are full.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/search/ball_query.h"
#include "backends/cuda/search/search_warps.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kBallsPerWarp = 4;
constexpr int kPointsPerLane = 4;
constexpr int kBallWarps = 4;

__global__ void __launch_bounds__(32 * kBallWarps, 8)
    scan_balls(SearchArgs args, float squared_radius) {
  ptx::wait_for_earlier_kernels();
  const BlockOfQueries block(args, kBallsPerWarp * kBallWarps);
  const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * kBallsPerWarp;
  if (first >= block.count) return;
  int32_t* const indices = block.indices + int64_t{first} * args.count;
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
          indices[ball * args.count + place] = start + 32 * i;
        found[ball] += __popc(inside[i]);
      }
      fewest = min(fewest, found[ball]);
    }
  }

  __syncwarp();
#pragma unroll
  for (int ball = 0; ball < kBallsPerWarp; ++ball) {
    int32_t* const own = indices + ball * args.count;
    for (int place = found[ball] + lane; place < args.count; place += 32)
      own[place] = found[ball] > 0 ? own[0] : 0;
  }
}

}  // namespace search

void ball_query(const SearchArgs& args, float squared_radius) {
  const unsigned blocks =
      search::blocks_for_queries(args.queries.rows, search::kBallsPerWarp * search::kBallWarps);
  launch_pdl_in_graph("ball_query", search::scan_balls, {blocks, 32 * search::kBallWarps, 0}, args,
                      squared_radius);
}

}  // namespace cuda
}  // namespace onecu
