// The searches of PointNet++, on coordinates of three channels. Every back end gives the same
// indices: a squared distance is (dx * dx + dy * dy) + dz * dz in float32 with each step rounded,
// and the lowest index wins a tie. Every index lies in its cloud, whatever the coordinates are. A
// cloud without points is an error.
//
// A search on a GPU also sets `rows`, if that is given, to its indices as rows of the whole batch.
// That saves a RowMap its kernel. On the CPU it leaves them undefined.
#pragma once

#include "ops/search/cloud_layout.h"

namespace onecu {

constexpr int64_t kMaxSearchCount = int64_t{1} << 24;

// Farthest point sampling: [clouds * count, 1]. The first pick is point 0, and each later one is
// the point farthest from all picks before it. When none is left, point 0 is repeated. A point that
// is not finite counts as farthest for ever, so that it cannot go unnoticed.
CloudIndices farthest_points(const CloudMatrix& points, int64_t count, IndexTensor* rows = nullptr);

// [centres, count]: the lowest indices whose squared distance is at most float32(radius * radius).
// A short ball repeats its first index, and an empty one holds index 0.
CloudIndices ball_query(const CloudMatrix& points, const CloudMatrix& centres, double radius,
                        int64_t count, IndexTensor* rows = nullptr);

// [queries, count], nearest first, with NaN last. A smaller cloud repeats its nearest point.
CloudIndices nearest_neighbours(const CloudMatrix& points, const CloudMatrix& queries,
                                int64_t count, IndexTensor* rows = nullptr);

// The squared distances that belong to the result of nearest_neighbours. Those of its repeats are
// infinite.
Tensor neighbour_distances(const CloudMatrix& points, const CloudMatrix& queries,
                           const IndexTensor& nearest);

}  // namespace onecu
