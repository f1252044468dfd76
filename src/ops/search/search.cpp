#include "ops/search/search.h"

#include "backends/cpu/search.h"
#include "backends/for_each.h"
#include "core/cloud_error.h"

#if ONECU_WITH_CUDA
#include "backends/cuda/search/ball_query.h"
#include "backends/cuda/search/farthest_points.h"
#include "backends/cuda/search/nearest_neighbours.h"
#endif

namespace onecu {
namespace {

Coordinates coordinates_of(const char* op, const CloudMatrix& matrix) {
  const CloudRows& rows = matrix.layout.of(op, matrix.values);
  require(matrix.values.size(1) == 3, op, ": takes x, y and z, not ", matrix.values.size(1),
          " channels");
  return {matrix.values.data(), rows};
}

Coordinates searched_points(const char* op, const CloudMatrix& points) {
  for (int64_t cloud = 0; cloud < points.layout.clouds(); ++cloud) {
    if (points.layout.size(cloud) == 0) throw CloudError(cloud, "has no points");
  }
  return coordinates_of(op, points);
}

int checked_search_count(const char* op, int64_t count) {
  require(count >= 1 && count <= kMaxSearchCount, op, ": the count must be from 1 to ",
          kMaxSearchCount, ", not ", count);
  return static_cast<int>(count);
}

CloudIndices indices_for(const char* op, const CloudMatrix& queries, int64_t count) {
  return {IndexTensor({queries.layout.rows(), checked_search_count(op, count)},
                      queries.values.device()),
          queries.layout};
}

int32_t* room_for_rows(const IndexTensor& indices, IndexTensor* rows) {
  if (rows == nullptr || indices.device() == Device::kCpu) return nullptr;
  *rows = IndexTensor(indices.shape(), indices.device());
  return rows->data();
}

SearchArgs search_args(const char* op, const CloudMatrix& points, const CloudMatrix& queries,
                       const IndexTensor& indices, IndexTensor* rows = nullptr) {
  require_same_device(op, points.values, queries.values);
  require_same_device(op, points.values, indices);
  require(points.layout.clouds() == queries.layout.clouds(), op, ": there are ",
          points.layout.clouds(), " clouds of points and ", queries.layout.clouds(), " of queries");
  queries.layout.of(op, indices);
  return {searched_points(op, points), coordinates_of(op, queries),
          static_cast<int>(indices.size(1)), indices.data(), room_for_rows(indices, rows)};
}

struct NeighbourDistance {
  SearchArgs args;
  float* distances;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t place) const {
    const int64_t cloud = args.queries.rows.owner(row), entry = row * args.count + place;
    const int64_t size = args.points.rows.size(cloud), index = args.indices[entry];
    if (index < 0 || index >= size || place >= size) {
      distances[entry] = place >= size ? INFINITY : NAN;
      return;
    }
    const float* point = args.points.of_cloud(cloud) + 3 * index;
    const float* query = args.queries.xyz + 3 * row;
    distances[entry] =
        squared_length(point[0] - query[0], point[1] - query[1], point[2] - query[2]);
  }
};

}  // namespace

CloudIndices farthest_points(const CloudMatrix& points, int64_t count, IndexTensor* rows) {
  const Coordinates coordinates = searched_points("farthest_points", points);
  const int picks = checked_search_count("farthest_points", count);
  const CloudLayout layout(points.layout.clouds(), picks);
  const IndexTensor indices({layout.rows(), 1}, points.values.device());
  [[gnu::unused]] int32_t* const picked_rows = room_for_rows(indices, rows);
  if (indices.device() == Device::kCpu) {
    cpu::farthest_points(coordinates, picks, indices.data());
  } else if (indices.elements() > 0) {
    ONECU_CUDA_ONLY(cuda::farthest_points(coordinates, points.layout.rows(), picks, indices.data(),
                                          picked_rows));
  }
  return {indices, layout};
}

CloudIndices ball_query(const CloudMatrix& points, const CloudMatrix& centres, double radius,
                        int64_t count, IndexTensor* rows) {
  require(radius >= 0, "ball_query: the radius must be 0 or more, not ", radius);
  CloudIndices balls = indices_for("ball_query", centres, count);
  const SearchArgs args = search_args("ball_query", points, centres, balls.values, rows);
  const auto squared_radius = static_cast<float>(radius * radius);
  if (balls.values.device() == Device::kCpu) {
    cpu::ball_query(args, squared_radius);
  } else if (balls.values.elements() > 0) {
    ONECU_CUDA_ONLY(cuda::ball_query(args, squared_radius));
  }
  return balls;
}

CloudIndices nearest_neighbours(const CloudMatrix& points, const CloudMatrix& queries,
                                int64_t count, IndexTensor* rows) {
  CloudIndices nearest = indices_for("nearest_neighbours", queries, count);
  const SearchArgs args = search_args("nearest_neighbours", points, queries, nearest.values, rows);
  if (nearest.values.device() == Device::kCpu) {
    cpu::nearest_neighbours(args);
  } else if (nearest.values.elements() > 0) {
    ONECU_CUDA_ONLY(cuda::nearest_neighbours(args));
  }
  return nearest;
}

Tensor neighbour_distances(const CloudMatrix& points, const CloudMatrix& queries,
                           const IndexTensor& nearest) {
  const SearchArgs args = search_args("neighbour_distances", points, queries, nearest);
  Tensor distances(nearest.shape(), nearest.device());
  for_each_cell(nearest.device(), nearest.size(0), nearest.size(1),
                NeighbourDistance{args, distances.data()});
  return distances;
}

}  // namespace onecu
