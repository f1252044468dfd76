// The searches against their definitions, written as plainly as can be, on every back end.
#include "ops/search/search.h"

#include "ops/search/gather.h"
#include "ops/search/groups.h"
#include "support.h"

namespace onecu {
namespace {

using Indices = std::vector<int32_t>;

std::vector<float> distances_to(const Clouds& clouds, int64_t cloud, const float* query) {
  std::vector<float> distances(clouds.size(cloud));
  const float* point = clouds.points().data() + 3 * clouds.begin(cloud);
  for (float& distance : distances) {
    distance = squared_length(point[0] - query[0], point[1] - query[1], point[2] - query[2]);
    point += 3;
  }
  return distances;
}

Indices plain_farthest_points(const Clouds& clouds, int count) {
  Indices picks;
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    std::vector<float> nearest(clouds.size(cloud), INFINITY);
    for (int i = 0; i < count; ++i) {
      picks.push_back(std::max_element(nearest.begin(), nearest.end()) - nearest.begin());
      const std::vector<float> distances = distances_to(
          clouds, cloud, clouds.points().data() + 3 * (clouds.begin(cloud) + picks.back()));
      for (size_t j = 0; j < nearest.size(); ++j) {
        if (distances[j] < nearest[j]) nearest[j] = distances[j];
      }
    }
  }
  return picks;
}

// choose(distances) gives a query's indices, which are then cut or filled up to `count`.
template <class Choose>
Indices plain_search(const Clouds& points, const Clouds& queries, int count, const Choose& choose) {
  Indices all;
  for (int64_t row = 0; row < queries.rows(); ++row) {
    Indices own =
        choose(distances_to(points, queries.owner_of_row(row), queries.points().data() + 3 * row));
    own.resize(count, own.empty() ? 0 : own[0]);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

Indices plain_ball(const std::vector<float>& distances, double radius) {
  Indices inside;
  for (int32_t i = 0; i < static_cast<int32_t>(distances.size()); ++i) {
    if (distances[i] <= static_cast<float>(radius * radius)) inside.push_back(i);
  }
  return inside;
}

Indices plain_order(const std::vector<float>& distances) {
  Indices order(distances.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
    return !is_nan(distances[a]) && !(distances[a] >= distances[b]);
  });
  return order;
}

// Each turns the i-th of some uniform numbers into a coordinate.
struct Scene {
  const char* name;
  float (*coordinate)(float uniform, int64_t i);
};

const Scene kScenes[] = {
    {"uniform", [](float u, int64_t /*i*/) { return u; }},
    {"a lattice far from the origin",
     [](float u, int64_t /*i*/) { return 700 + std::round(4 * u) / 2; }},
    {"five positions",
     [](float /*u*/, int64_t i) { return static_cast<float>(i % 15 * 7 % 11) / 16; }},
    {"a plane with a stray point",
     [](float u, int64_t i) { return i == 30 ? 7000 : (i % 3 == 2 ? 0 : u); }},
    {"distances that overflow", [](float u, int64_t i) { return i % 50 == 4 ? u * 1e30F : u; }},
    {"NaN and infinity",
     [](float u, int64_t i) { return i % 401 == 100 ? NAN : (i % 997 == 50 ? INFINITY : u); }}};

Clouds clouds_of(const Scene& scene, const std::vector<int64_t>& sizes, uint64_t seed) {
  Clouds clouds = random_clouds(sizes, 3, seed);
  float* values = clouds.points().data();
  for (int64_t i = 0; i < 3 * clouds.rows(); ++i) values[i] = scene.coordinate(values[i], i);
  return clouds;
}

class SearchTest : public DeviceTest {
 protected:
  static CloudMatrix placed(const Clouds& clouds) { return as_cloud_matrix(clouds.to(device())); }
};

TEST_P(SearchTest, FarthestPointsAreExactAtEverySizeOfKernel) {
  const std::vector<std::vector<int64_t>> batches{
      {1}, {2, 31, 129, 2048}, {65, 65}, {2049, 3, 4096}, {4097, 8192}, {8193, 5}, {140001}};
  for (const Scene& scene : kScenes) {
    for (const auto& sizes : batches) {
      const Clouds clouds = clouds_of(scene, sizes, 1);
      const int count = clouds.rows() > 20000 ? 40 : 150;
      EXPECT_EQ(farthest_points(placed(clouds), count).values.to_vector(),
                plain_farthest_points(clouds, count))
          << scene.name << ", " << sizes.back();
    }
  }
}

TEST_P(SearchTest, FarthestPointsKeepTheirOrderOverManyRounds) {
  const Scene fine_lattice{"a lattice with hundreds of ties",
                           [](float u, int64_t /*i*/) { return std::round(7 * u); }};
  for (const Scene& scene : {kScenes[0], kScenes[3], fine_lattice}) {
    for (const auto& sizes : {std::vector<int64_t>{1000, 700}, {4096, 1500}, {9000}}) {
      const Clouds clouds = clouds_of(scene, sizes, 7);
      EXPECT_EQ(farthest_points(placed(clouds), 1400).values.to_vector(),
                plain_farthest_points(clouds, 1400))
          << scene.name << ", " << sizes[0];
    }
  }
}

TEST_P(SearchTest, BallsAroundManyCentresAreExact) {
  for (const Scene& scene : kScenes) {
    const Clouds points = clouds_of(scene, {1100, 1, 513, 40, 7}, 8);
    const Clouds centres = clouds_of(scene, {700, 3, 257, 3300, 0}, 9);
    for (const auto& ball : {std::make_pair(0.0, 1), {0.25, 7}, {0.5, 32}, {0.9, 128}}) {
      const auto inside = [&](const auto& distances) { return plain_ball(distances, ball.first); };
      EXPECT_EQ(
          ball_query(placed(points), placed(centres), ball.first, ball.second).values.to_vector(),
          plain_search(points, centres, ball.second, inside))
          << scene.name << ", " << ball.second;
    }
  }
}

TEST_P(SearchTest, BallsAndNeighboursAreExact) {
  for (const Scene& scene : kScenes) {
    const Clouds points = clouds_of(scene, {1, 2, 33, 40, 1030}, 2);
    const Clouds queries = clouds_of(scene, {3, 17, 0, 131, 21}, 3);
    for (const int count : {1, 3, 4, 32, 70}) {
      for (const double radius : {0.0, 0.5, 9.0}) {
        EXPECT_EQ(
            ball_query(placed(points), placed(queries), radius, count).values.to_vector(),
            plain_search(points, queries, count,
                         [&](const auto& distances) { return plain_ball(distances, radius); }))
            << scene.name << ", " << count << " within " << radius;
      }
      EXPECT_EQ(nearest_neighbours(placed(points), placed(queries), count).values.to_vector(),
                plain_search(points, queries, count, plain_order))
          << scene.name << ", " << count;
    }
  }
}

TEST_P(SearchTest, AProductIsRoundedBeforeItIsAdded) {
  // x * x is 1 + 2^-11 + 2^-24, which rounds down. A fused sum with 2^-24 would round up.
  const float x = 1 + std::ldexp(1.0F, -12), y = std::ldexp(1.0F, -12);
  const CloudMatrix points{tensor({x, y, 0, y, x, 0, y, 0, x, x, 0, 0}, {4, 3}), {1, 4}};
  const CloudMatrix origin{tensor({0, 0, 0}, {1, 3}), {1, 1}};
  const CloudIndices nearest = nearest_neighbours(points, origin, 4);
  EXPECT_EQ(nearest.values.to_vector(), (Indices{0, 1, 2, 3}));
  EXPECT_EQ(neighbour_distances(points, origin, nearest.values).to_vector(),
            std::vector<float>(4, 1 + std::ldexp(1.0F, -11)));
}

TEST_P(SearchTest, InterpolationWeighsOnlyThePointsThatThereAre) {
  const CloudMatrix coarse{tensor({0, 0, 0, 3, 0, 0}, {2, 3}), {1, 2}};
  const CloudMatrix fine{tensor({1, 0, 0, 3, 0, 0}, {2, 3}), {1, 2}};
  const CloudIndices nearest = nearest_neighbours(coarse, fine, 3);
  const Tensor distances = neighbour_distances(coarse, fine, nearest.values);
  const auto interpolated = [&](const char* form) {
    return interpolate_rows(tensor({10, 40}, {2, 1}), {nearest, coarse.layout},
                            interpolation_weights(distances, interpolation_weight_named(form)));
  };
  for (const char* form : {"yanx27", "tensorflow", "pyg"})
    EXPECT_TRUE(close_to(interpolated(form), std::vector<float>{16, 40}, 1e-6)) << form;
  EXPECT_TRUE(close_to(interpolated("pointnet2_ops"), std::vector<float>{20, 40}, 1e-6));
}

TEST_P(SearchTest, ScatterIsTheTransposeOfGatherAndRepeatsItsBits) {
  const Clouds points = random_clouds({7, 1, 300}, 3, 4),
               queries = random_clouds({500, 9, 40}, 3, 5);
  const RowMap map(ball_query(placed(points), placed(queries), 0.9, 5), placed(points).layout);
  const Indices rows = map.rows.to_vector();
  const int64_t width = 37;
  for (const Tensor& weights : {Tensor(), random(map.rows.shape())}) {
    const Tensor dy = random({weights.defined() ? queries.rows() : map.rows.elements(), width});
    const std::vector<float> terms = dy.to_vector(), factors = weights.to_vector();
    std::vector<double> expected(points.rows() * width);
    for (size_t entry = 0; entry < rows.size(); ++entry) {
      for (int64_t column = 0; column < width; ++column) {
        expected[rows[entry] * width + column] +=
            factors.empty() ? terms[entry * width + column]
                            : factors[entry] * terms[entry / 5 * width + column];
      }
    }
    const Tensor dx = scatter_rows(dy, map, weights);
    EXPECT_TRUE(close_to(dx, expected, 2e-6));
    EXPECT_EQ(dx.to_vector(), scatter_rows(dy, map, weights).to_vector());
  }
}

TEST_P(SearchTest, NothingHidesANaNOrABadIndex) {
  const CloudLayout layout(2, 2);
  const RowMap map({IndexTensor::from_vector({1, 2, -1, 0}, {4, 1}, device()), layout}, layout);
  const std::vector<float> rows = gather_rows(tensor({1, 2, 3, 4}, {4, 1}), map).to_vector();
  EXPECT_TRUE(rows[0] == 2 && is_nan(rows[1]) && is_nan(rows[2]) && rows[3] == 3);
  EXPECT_EQ(scatter_rows(tensor({1, 2, 3, 4}, {4, 1}), map).to_vector(),
            (std::vector<float>{0, 1, 4, 0}));
  EXPECT_TRUE(is_nan(scatter_rows(tensor({NAN, 2, 3, 4}, {4, 1}), map).to_vector()[1]));
  const std::vector<float> maxima =
      group_max(tensor({NAN, 1, 1, NAN, -2, -1}, {6, 1}), 2).to_vector();
  EXPECT_TRUE(is_nan(maxima[0]) && is_nan(maxima[1]) && maxima[2] == -1);
}

TEST_P(SearchTest, RefusesWhatHasNoAnswer) {
  const CloudMatrix two = placed(random_clouds({4, 5}, 3, 6));
  EXPECT_TRUE(fails_with("cloud 1 has no points", [&] {
    farthest_points(placed(random_clouds({4, 0}, 3, 6)), 2);
  }));
  EXPECT_TRUE(fails_with("takes x, y and z",
                         [&] { farthest_points(placed(random_clouds({4}, 4, 6)), 2); }));
  EXPECT_TRUE(fails_with("count must be", [&] { nearest_neighbours(two, two, 0); }));
  EXPECT_TRUE(fails_with("radius", [&] { ball_query(two, two, NAN, 2); }));
  EXPECT_TRUE(fails_with("2 clouds of points and 1",
                         [&] { ball_query(two, placed(random_clouds({4}, 3, 6)), 1, 2); }));
}

ON_EVERY_DEVICE(SearchTest);

}  // namespace
}  // namespace onecu
