// Pruning must give the dense kernel's very bits, for any weights and points.
#include <cstring>

#include "ops/fill.h"
#include "ops/point_mlp.h"
#include "ops/points/pruning_counter.h"
#include "ops/reductions.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

// Turns point `row` of a cloud, uniform in [-1, 1], into one of some shape.
struct CloudShape {
  const char* name;
  void (*move)(int64_t row, float* xyz);
};

void scale_point(float* xyz, float factor) {
  for (int k = 0; k < 3; ++k) xyz[k] *= factor;
}

void onto_sphere(int64_t /*row*/, float* p) {
  scale_point(p, 1 / std::sqrt(p[0] * p[0] + p[1] * p[1] + p[2] * p[2]));
}

const CloudShape kCloudShapes[] = {
    {"noise", [](int64_t, float*) {}},
    {"sphere", onto_sphere},
    {"plane", [](int64_t, float* p) { p[2] = 0.3F * p[0] - p[1]; }},
    {"line", [](int64_t, float* p) { p[1] = 0.5F, p[2] = -p[0]; }},
    {"one point", [](int64_t, float* p) { p[0] = 0.1F, p[1] = -0.7F, p[2] = 0; }},
    {"ties",
     [](int64_t, float* p) {
       for (int k = 0; k < 3; ++k) p[k] = std::round(p[k] * 6) / 6;
     }},
    {"outlier", [](int64_t row, float* p) { scale_point(p, row % 5000 == 77 ? 900 : 1); }},
    {"spikes",
     [](int64_t row, float* p) {
       onto_sphere(row, p);
       scale_point(p, row % 501 == 0 ? 1.03F : 1);
     }},
    {"huge", [](int64_t, float* p) { scale_point(p, 2000); }},
    {"tiny", [](int64_t, float* p) { scale_point(p, 1e-30F); }},
    // Here the points differ by a few roundings of an activation, which only the margins cover.
    {"speck",
     [](int64_t, float* p) {
       for (int k = 0; k < 3; ++k) p[k] = 0.6F + 1e-3F * p[k];
     }},
};

class Pruned : public EngineTest {
 protected:
  static std::vector<Affine> random_layers(const PointMlpWidths& widths, uint64_t seed) {
    return random_affines(widths, seed, Device::kCuda);
  }

  static Clouds shaped(const CloudShape& shape, const std::vector<int64_t>& sizes, uint64_t seed) {
    Clouds clouds = random_clouds(sizes, 3, seed);
    for (int64_t row = 0; row < clouds.rows(); ++row) {
      shape.move(row, clouds.points().data() + 3 * row);
    }
    return clouds;
  }

  // Returns the maxima.
  static Tensor expect_dense(const std::vector<Affine>& layers, const Clouds& clouds,
                             std::initializer_list<LayerTransform> folds = {}) {
    const PointMlp mlp(layers, Activation::kNone, engine().kernel, Precision::kFp16);
    Tensor dense = mlp.max_over(clouds, folds).to(Device::kCpu);
    const PointBatch batch(clouds, Pruning::kWherePossible);
    EXPECT_TRUE(batch.sorted());
    const Tensor pruned = mlp.max_over(batch, folds).to(Device::kCpu);
    for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
      const Tensor row = dense.slice(cloud, 1);
      const Tensor other = pruned.slice(cloud, 1);
      EXPECT_EQ(has_nan(other), has_nan(row)) << "cloud " << cloud;
      if (has_nan(row)) continue;
      EXPECT_EQ(std::memcmp(row.data(), other.data(), row.bytes()), 0)
          << "cloud " << cloud << ": " << close_to(other, row.to_vector(), 0).message();
    }
    return dense;
  }
};

TEST_P(Pruned, EveryShapeOfCloudAndModel) {
  const std::vector<PointMlpWidths> models{
      {3, 64, 128, 1024}, {3, 64, 64, 128, 1024}, {3, 8, 16, 40}, {3, 24, 40, 64, 100, 1153}};
  uint64_t seed = 0;
  for (const CloudShape& shape : kCloudShapes) {
    for (const PointMlpWidths& widths : models) {
      SCOPED_TRACE(shape.name + testing::PrintToString(widths));
      const Clouds clouds = shaped(shape, {20000, 1, 63, 65, 1024, 1025, 32768, 32769}, ++seed);
      EXPECT_FALSE(has_nan(expect_dense(random_layers(widths, seed), clouds.to(Device::kCuda))));
    }
  }
}

TEST_P(Pruned, WeightsOfAnyScale) {
  const Clouds clouds = shaped(kCloudShapes[1], {30000, 9000}, 1).to(Device::kCuda);
  for (const int layer : {0, 1, 2}) {
    for (const float factor : {0.0F, 1e-6F, 1e-4F, 1e-2F, 1e2F, 1e4F}) {
      SCOPED_TRACE(concat("layer ", layer, " times ", factor));
      const std::vector<Affine> layers = random_layers({3, 64, 128, 512}, 7);
      scale_(layers[layer].weight, factor);
      scale_(layers[layer].bias, factor);
      fill(layers[2].weight.slice(100, 50), 0);
      expect_dense(layers, clouds);
    }
  }
}

TEST_P(Pruned, CloudsWithTheirOwnTransforms) {
  std::vector<int64_t> sizes(300);
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = i % 29 == 3 ? 15000 : i % 5 * 70;
  const Tensor first = uniform({300, 3, 3}, 1, RandomKey(3), Device::kCuda);
  const Tensor second = uniform({300, 64, 64}, 0.2F, RandomKey(4), Device::kCuda);
  const Clouds clouds = shaped(kCloudShapes[1], sizes, 1);
  for (const Device device : {Device::kCpu, Device::kCuda}) {
    expect_dense(random_layers({3, 64, 128, 256}, 2), clouds.to(device), {{0, first}, {1, second}});
  }
}

TEST_P(Pruned, ACloudThatIsSortedInPieces) {
  const Clouds clouds = shaped(kCloudShapes[7], {5, PointBatch::kMaxSortedRows + 999, 700}, 1);
  expect_dense(random_layers({3, 16, 32, 64}, 1), clouds.to(Device::kCuda));
}

TEST_P(Pruned, OneFaultyPointIsNeverPruned) {
  for (const int large_layer : {0, 1}) {  // The one that overflows first.
    const std::vector<Affine> layers = random_layers({3, 16, 32, 64}, 1);
    square_(layers[0].weight);  // Minus infinity then vanishes in the ReLU.
    scale_(layers[large_layer].weight, 1000);
    for (const float fault : {NAN, INFINITY, -INFINITY, 1e4F}) {
      const Clouds clouds = shaped(kCloudShapes[1], {9000, 20000, 5}, 1);
      std::fill_n(clouds.slice(1, 1).points().slice(12345, 1).data(), 3, fault);
      const Tensor maxima = expect_dense(layers, clouds.to(Device::kCuda));
      for (int64_t c = 0; c < 3; ++c) EXPECT_EQ(has_nan(maxima.slice(c, 1)), c == 1) << fault;
    }
  }
}

TEST_P(Pruned, MostOfTheWorkIsLeftOut) {
  if (!can_prune(engine().kernel)) GTEST_SKIP() << "this card cannot sort points into tiles";
  const PointMlp mlp(random_layers({3, 64, 128, 1024}, 1), Activation::kNone, engine().kernel,
                     Precision::kFp16);
  const Clouds spheres = shaped(kCloudShapes[1], std::vector<int64_t>(24, 30000), 1);
  const auto left_out = [&](Pruning pruning) {
    PruningCounter counter;
    mlp.max_over(PointBatch(spheres.to(Device::kCuda), pruning));
    return counter.share_left_out();
  };
  EXPECT_EQ(left_out(Pruning::kNever), 0);
  const double share = left_out(Pruning::kWhereItPays);
  RecordProperty("share_left_out", concat(share));
  EXPECT_GT(share, 0.6);
  // More would mean that only the samples, which are one point in 96, were counted.
  EXPECT_LT(share, 0.98);
}

ON_ENGINES(Pruned, (std::vector<Engine>{{"wgmma", Device::kCuda, PointKernel::kWgmma},
                                        {"mma", Device::kCuda, PointKernel::kMma},
                                        {"wmma", Device::kCuda, PointKernel::kWmma}}));

TEST(PruningCounter, CountsADensePassAsNothingLeftOut) {
  const PointMlp mlp(random_affines({3, 8, 16}, 1, Device::kCpu), Activation::kNone,
                     PointKernel::kCpu, Precision::kFp32);
  PruningCounter counter;
  EXPECT_TRUE(fails_with("no fused point kernel has run", [&] { counter.share_left_out(); }));
  mlp.max_over(random_clouds({10, 20}, 3, 1));
  EXPECT_EQ(counter.share_left_out(), 0);
}

TEST(PointBatch, SortsOnlyLargeXyzClouds) {
  const auto sorted = [](const std::vector<int64_t>& sizes, int64_t channels, Pruning pruning) {
    return PointBatch(random_clouds(sizes, channels, 1), pruning).sorted();
  };
  const std::vector<int64_t> large(40, 20000);
  EXPECT_TRUE(sorted(large, 3, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted(large, 3, Pruning::kNever));
  EXPECT_FALSE(sorted(large, 4, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted({20000}, 3, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted(std::vector<int64_t>(600, 1024), 3, Pruning::kWhereItPays));
}

}  // namespace
}  // namespace onecu
