// A warp scans its cloud in order, 32 points at a time, for four centres at once. A ballot gives
// each point inside a ball its place, and the scan ends when all four balls are full.
#include "backends/cuda/launch_pdl.cuh"
#include "backends/cuda/search/ball_query.h"
#include "backends/cuda/search/search_warps.cuh"

namespace onecu {
namespace cuda {
namespace search {

constexpr int kBallsPerWarp = 4;
constexpr int kBallWarps = 4;

__global__ void __launch_bounds__(32 * kBallWarps)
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

  const auto point_at = [&](int index) {
    return index < block.point_count ? load_point(block.points, index) : float3{NAN, NAN, NAN};
  };
  float3 next = point_at(lane);
  for (int start = 0, fewest = 0; start < block.point_count && fewest < args.count; start += 32) {
    const float3 point = next;
    next = point_at(start + 32 + lane);
    fewest = args.count;
#pragma unroll
    for (int ball = 0; ball < kBallsPerWarp; ++ball) {
      const bool is_inside = squared_distance(point, centres[ball]) <= squared_radius;
      const unsigned inside = __ballot_sync(kWholeWarp, is_inside);
      if (inside != 0) {
        const int place = found[ball] + __popc(inside & ((1U << lane) - 1));
        if (is_inside && place < args.count) indices[ball * args.count + place] = start + lane;
        found[ball] += __popc(inside);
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
