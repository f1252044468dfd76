// What the search kernels share: reductions over a warp, and the cut of the queries into blocks.
#pragma once

#include <climits>

#include "backends/search_args.h"

namespace onecu {
namespace cuda {
namespace search {

constexpr unsigned kWholeWarp = 0xFFFFFFFF;

__device__ __forceinline__ int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  for (int step = 16; step > 0; step /= 2)
    value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
#endif
}

__device__ __forceinline__ int warp_min(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kWholeWarp, value);
#else
  return ~warp_max(~value);
#endif
}

__device__ __forceinline__ float3 load_point(const float* xyz, int index) {
  const float* point = xyz + int64_t{3} * index;
  return {__ldg(point), __ldg(point + 1), __ldg(point + 2)};
}

template <class A, class B>
__device__ __forceinline__ float squared_distance(const A& a, const B& b) {
  return squared_length(a.x - b.x, a.y - b.y, a.z - b.z);
}

// Each cloud gets as many blocks as the one with the most queries needs.
inline unsigned blocks_for_queries(const CloudRows& queries, int per_block) {
  const int64_t blocks = queries.clouds() * ceil_div(queries.largest, per_block);
  require(blocks <= INT_MAX, "search: the batch has too many clouds beside its largest one");
  return static_cast<unsigned>(blocks);
}

// Where a search of one cloud writes its indices.
struct IndexWriter {
  __device__ void set(int64_t place, int index) const {
    indices[place] = index;
    if (rows != nullptr) rows[place] = first_row + index;
  }

  __device__ IndexWriter from(int64_t place) const {
    return {indices + place, rows != nullptr ? rows + place : nullptr, first_row};
  }

  int32_t* indices;
  int32_t* rows;  // See SearchArgs.
  int first_row;
};

// The queries of this block, in a grid of blocks_for_queries.
struct BlockOfQueries {
  __device__ BlockOfQueries(const SearchArgs& args, int per_block) {
    const unsigned blocks_per_cloud = gridDim.x / args.queries.rows.clouds();
    const int cloud = blockIdx.x / blocks_per_cloud;
    const int first = blockIdx.x % blocks_per_cloud * per_block;
    const int64_t row = args.queries.rows.begin(cloud) + first;
    count = min(args.queries.rows.size(cloud) - first, per_block);
    xyz = args.queries.xyz + 3 * row;
    const auto first_row = static_cast<int>(args.points.rows.begin(cloud));
    found = IndexWriter{args.indices, args.rows, first_row}.from(row * args.count);
    points = args.points.of_cloud(cloud);
    point_count = args.points.rows.size(cloud);
  }

  int count;  // Not positive if the block has none.
  const float* xyz;
  IndexWriter found;
  const float* points;  // Of their cloud.
  int point_count;
};

}  // namespace search
}  // namespace cuda
}  // namespace onecu
