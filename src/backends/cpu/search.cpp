// The searches on the CPU. Each compares a query with every point of its cloud, four at a time.
#include "backends/cpu/search.h"

#include <algorithm>
#include <vector>

#include "core/thread_pool.h"

namespace onecu {
namespace cpu {

// nvcc's device pass has no use for this code, and cannot parse vector types.
#ifndef __CUDA_ARCH__
namespace {

constexpr int kQuad = 4;
using QuadOfFloats = float __attribute__((vector_size(4 * kQuad)));
using QuadOfInts = int32_t __attribute__((vector_size(4 * kQuad)));

struct QuadOfPoints {
  QuadOfFloats x, y, z;

  QuadOfFloats squared_distances(const float* to) const {
    return (rounded_square(x - to[0]) + rounded_square(y - to[1])) + rounded_square(z - to[2]);
  }
};

bool any_lane(QuadOfInts mask) {
  using Halves = int64_t __attribute__((vector_size(4 * kQuad)));
  const auto halves = reinterpret_cast<Halves>(mask);
  return (halves[0] | halves[1]) != 0;
}

// The course's nvcc 12.1 cannot compile a < b or mask ? a : b for vectors. Two floats that differ
// have a difference that is not zero, so this is the same test.
QuadOfInts is_less(QuadOfFloats a, QuadOfFloats b) { return a - b < 0.0F; }

QuadOfInts select_lanes(QuadOfInts mask, QuadOfInts a, QuadOfInts b) {
  return (a & mask) | (b & ~mask);
}

QuadOfFloats select_lanes(QuadOfInts mask, QuadOfFloats a, QuadOfFloats b) {
  return reinterpret_cast<QuadOfFloats>(
      select_lanes(mask, reinterpret_cast<QuadOfInts>(a), reinterpret_cast<QuadOfInts>(b)));
}

// The last quad is filled up with NaN.
std::vector<QuadOfPoints> quads_of(const Coordinates& points, int64_t cloud) {
  const int size = points.rows.size(cloud);
  const float* xyz = points.of_cloud(cloud);
  const QuadOfFloats none = QuadOfFloats{} + NAN;
  std::vector<QuadOfPoints> quads(ceil_div(size, kQuad), {none, none, none});
  for (int i = 0; i < size; ++i, xyz += 3) {
    QuadOfPoints& quad = quads[i / kQuad];
    quad.x[i % kQuad] = xyz[0], quad.y[i % kQuad] = xyz[1], quad.z[i % kQuad] = xyz[2];
  }
  return quads;
}

// Calls search(quads, size of the cloud, query, its indices) for each query.
template <class Search>
void for_each_query(const SearchArgs& args, const Search& search) {
  constexpr int kQueriesPerTask = 256;
  const CloudRows& queries = args.queries.rows;
  const int64_t tasks = ceil_div(queries.largest, kQueriesPerTask);
  parallel_for(queries.clouds() * tasks, [&](int64_t task) {
    const int64_t cloud = task / tasks;
    const int64_t first = queries.begin(cloud) + task % tasks * kQueriesPerTask;
    const int64_t end = std::min(first + kQueriesPerTask, queries.begin(cloud + 1));
    if (first >= end) return;
    const std::vector<QuadOfPoints> quads = quads_of(args.points, cloud);
    Search own = search;
    for (int64_t row = first; row < end; ++row) {
      own(quads, args.points.rows.size(cloud), args.queries.xyz + 3 * row,
          args.indices + row * args.count);
    }
  });
}

// Lowers each point's distance to its nearest pick, and returns the point that is now farthest.
int32_t farthest_after(const float* pick, const std::vector<QuadOfPoints>& quads,
                       QuadOfFloats* nearest) {
  QuadOfFloats farthest = QuadOfFloats{} - 1;
  QuadOfInts where{}, here{0, 1, 2, 3};
  const float at[] = {pick[0], pick[1], pick[2]};
  for (const QuadOfPoints& quad : quads) {
    const QuadOfFloats distances = quad.squared_distances(at);
    const QuadOfFloats lowered = select_lanes(is_less(distances, *nearest), distances, *nearest);
    *nearest++ = lowered;
    const QuadOfInts is_farther = is_less(farthest, lowered);
    where = select_lanes(is_farther, here, where);
    farthest = select_lanes(is_farther, lowered, farthest);
    here += kQuad;
  }
  int best = 0;
  for (int lane = 1; lane < kQuad; ++lane) {
    const bool wins_tie = farthest[lane] == farthest[best] && where[lane] < where[best];
    if (farthest[lane] > farthest[best] || wins_tie) best = lane;
  }
  return where[best];
}

struct BallSearch {
  int count;
  float squared_radius;

  void operator()(const std::vector<QuadOfPoints>& quads, int /*size*/, const float* centre,
                  int32_t* indices) const {
    int found = 0;
    for (size_t quad = 0; quad < quads.size() && found < count; ++quad) {
      const QuadOfInts inside = quads[quad].squared_distances(centre) <= squared_radius;
      if (!any_lane(inside)) continue;
      for (int lane = 0; lane < kQuad && found < count; ++lane) {
        if (inside[lane] != 0) indices[found++] = static_cast<int32_t>(quad * kQuad + lane);
      }
    }
    std::fill(indices + found, indices + count, found > 0 ? indices[0] : 0);
  }
};

struct NearestSearch {
  int count;
  std::vector<float> kept;  // The distances of the indices found so far, in order.

  static bool is_nearer(float a, float b) { return a < b || (is_nan(b) && !is_nan(a)); }

  void operator()(const std::vector<QuadOfPoints>& quads, int size, const float* query,
                  int32_t* indices) {
    kept.assign(count, NAN);
    int found = 0;
    for (int first = 0; first < size; first += kQuad) {
      const QuadOfFloats distances = quads[first / kQuad].squared_distances(query);
      if (!any_lane(~(distances >= kept.back()))) continue;
      for (int lane = 0; lane < kQuad && first + lane < size; ++lane) {
        if (found == count && !is_nearer(distances[lane], kept.back())) continue;
        int place = found < count ? found++ : count - 1;
        for (; place > 0 && is_nearer(distances[lane], kept[place - 1]); --place) {
          kept[place] = kept[place - 1], indices[place] = indices[place - 1];
        }
        kept[place] = distances[lane], indices[place] = first + lane;
      }
    }
    std::fill(indices + found, indices + count, indices[0]);
  }
};

}  // namespace

void farthest_points(const Coordinates& points, int count, int32_t* indices) {
  parallel_for(points.rows.clouds(), [&](int64_t cloud) {
    const std::vector<QuadOfPoints> quads = quads_of(points, cloud);
    std::vector<QuadOfFloats> nearest(quads.size(), QuadOfFloats{} + INFINITY);
    for (int i = points.rows.size(cloud); i % kQuad != 0; ++i) nearest.back()[i % kQuad] = -1;
    int32_t* picks = indices + cloud * count;
    picks[0] = 0;
    for (int i = 1; i < count; ++i) {
      const float* latest = points.of_cloud(cloud) + int64_t{3} * picks[i - 1];
      picks[i] = farthest_after(latest, quads, nearest.data());
    }
  });
}

void ball_query(const SearchArgs& args, float squared_radius) {
  for_each_query(args, BallSearch{args.count, squared_radius});
}

void nearest_neighbours(const SearchArgs& args) {
  for_each_query(args, NearestSearch{args.count, {}});
}
#endif

// No two clouds share a target, and each adds its terms in order.
void scatter_rows(const ScatterArgs& args) {
  parallel_for(args.queries.clouds(), [&](int64_t cloud) {
    const int64_t end = args.queries.begin(cloud + 1) * args.count, width = args.width;
    const bool weighted = args.weights != nullptr;
    for (int64_t entry = args.queries.begin(cloud) * args.count; entry < end; ++entry) {
      if (args.targets[entry] < 0) continue;
      const float weight = weighted ? args.weights[entry] : 1;
      const float* terms = args.terms + (weighted ? entry / args.count : entry) * width;
      float* sums = args.sums + args.targets[entry] * width;
      for (int64_t column = 0; column < width; ++column) sums[column] += weight * terms[column];
    }
  });
}

}  // namespace cpu
}  // namespace onecu
