// Split operands must give fp32's accuracy at any scale, and the same bits with and without
// pruning.
#include "ops/points/split_point_mlp.h"

#include "chain_networks.h"
#include "graph/executor.h"
#include "graph/rules/point_mlp_max.h"
#include "ops/fill.h"
#include "ops/points/pruning_counter.h"
#include "ops/reductions.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

constexpr double kSplitTolerance = 2e-6;  // Against the fma kernel, which has half of that error.

class SplitOperands : public testing::Test {
 protected:
  void SetUp() override {
    if (!SplitPointMlp::runs({3, 64, 128, 1024}, gpu_info())) {
      GTEST_SKIP() << "needs a card and a build for sm_80 or later";
    }
  }

  static std::vector<Affine> layers_of(const PointMlpWidths& widths, uint64_t seed) {
    return random_affines(widths, seed, Device::kCuda);
  }

  // Calls move(xyz) on points that are uniform in [-1, 1].
  template <class Move>
  static Clouds moved(const std::vector<int64_t>& sizes, const Move& move) {
    Clouds clouds = random_clouds(sizes, 3, 1);
    for (int64_t row = 0; row < clouds.rows(); ++row) move(clouds.points().data() + 3 * row);
    return clouds;
  }

  static Clouds spheres(const std::vector<int64_t>& sizes, float radius = 1) {
    return moved(sizes, [&](float* p) {
      const float length = std::sqrt(p[0] * p[0] + p[1] * p[1] + p[2] * p[2]);
      for (int k = 0; k < 3; ++k) p[k] *= radius / length;
    });
  }

  // Checks each cloud, dense and pruned. Returns how many were left to the fma kernel, which shows
  // in their having its very bits.
  static int expect_accurate(const std::vector<Affine>& layers, const Clouds& clouds,
                             const std::vector<LayerTransform>& folds = {}) {
    const SplitPointMlp mlp(layers, Activation::kNone);
    const Tensor plain = PointMlp(layers, Activation::kNone, PointKernel::kFma, Precision::kFp32)
                             .max_over(clouds, folds)
                             .to(Device::kCpu);
    const Tensor dense = mlp.max_over(clouds, folds).to(Device::kCpu);
    const Tensor pruned = mlp.max_over({clouds, Pruning::kWherePossible}, folds).to(Device::kCpu);
    int left = 0;
    for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
      SCOPED_TRACE(concat("cloud ", cloud));
      const Tensor expected = plain.slice(cloud, 1), row = dense.slice(cloud, 1);
      EXPECT_EQ(has_nan(row), has_nan(expected));
      EXPECT_EQ(has_nan(pruned.slice(cloud, 1)), has_nan(expected));
      if (has_nan(expected)) continue;
      EXPECT_TRUE(close_to(row, expected.to_vector(), kSplitTolerance));
      EXPECT_TRUE(close_to(pruned.slice(cloud, 1), row.to_vector(), 0));
      left += row.to_vector() == expected.to_vector() ? 1 : 0;
    }
    return left;
  }
};

TEST_F(SplitOperands, EdgeShapes) {
  const std::vector<PointMlpWidths> models{
      {3, 64, 128, 1024}, {3, 64, 64, 64, 128, 1024}, {4, 24, 100, 1000},         {6, 8, 16, 40},
      {64, 64, 128, 640}, {3, 64, 128, 1153},         {2, 32, 32, 32, 32, 64, 96}};
  uint64_t seed = 0;
  for (const PointMlpWidths& widths : models) {
    SCOPED_TRACE(testing::PrintToString(widths));
    for (const std::vector<int64_t>& sizes :
         {std::vector<int64_t>{1}, {1, 31, 32, 33, 0, 65, 257, 700}, {20000, 5}}) {
      const Clouds clouds = random_clouds(sizes, widths[0], ++seed).to(Device::kCuda);
      EXPECT_EQ(expect_accurate(layers_of(widths, seed), clouds), 0);
    }
  }
}

TEST_F(SplitOperands, CloudsWithTheirOwnTransforms) {
  std::vector<int64_t> sizes(300);
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = i % 97 == 3 ? 9000 : 1 + i % 5 * 20;
  for (const PointMlpWidths& widths : {PointMlpWidths{3, 64, 128, 256}, {3, 24, 40, 100, 130}}) {
    const Tensor first = uniform({300, 3, 3}, 1, RandomKey(3), Device::kCuda);
    const Tensor second = uniform({300, widths[1], widths[1]}, 0.2F, RandomKey(4), Device::kCuda);
    scale_(second.slice(7, 1), 1e7F);
    scale_(first.slice(100, 1), 1e9F);
    scale_(second.slice(100, 1), 1e9F);
    EXPECT_EQ(expect_accurate(layers_of(widths, 2), spheres(sizes), {{0, first}, {1, second}}), 0);
  }
}

TEST_F(SplitOperands, TiesAndNearTies) {
  const std::vector<Affine> layers = layers_of({3, 64, 128, 512}, 1);
  // In the smaller specks, the high parts alone put the points in the wrong order.
  for (const float size : {0.0F, 1e-4F, 1e-3F, 1e-2F, 1e-1F}) {
    SCOPED_TRACE(size);
    const Clouds speck = moved({9000, 3000}, [&](float* p) {
      for (int k = 0; k < 3; ++k) p[k] = 0.6F + size * p[k];
    });
    EXPECT_EQ(expect_accurate(layers, speck), 0);
  }
}

TEST_F(SplitOperands, WeightsOfAnyScaleStayOnTensorCores) {
  for (const int layer : {0, 1, 2}) {
    for (const float factor : {1e-30F, 1e-6F, 1e6F, 1e30F}) {
      SCOPED_TRACE(concat("layer ", layer, " times ", factor));
      const std::vector<Affine> layers = layers_of({3, 64, 128, 256}, 7);
      scale_(layers[layer].weight, factor);
      for (int later = layer; later < 3; ++later) scale_(layers[later].bias, factor);
      fill(layers[1].weight.slice(5, 10), 0);
      fill(layers[1].bias.slice(5, 5), 0);
      fill(layers[2].weight.slice(100, 50), 0);
      EXPECT_EQ(expect_accurate(layers, spheres({3000, 70})), 0);
    }
  }
}

TEST_F(SplitOperands, ChannelsOfUnequalScalesStayOnTensorCores) {
  std::vector<Affine> layers = layers_of({3, 64, 128, 256}, 7);
  for (const int layer : {0, 1}) {
    const Tensor next = layers[layer + 1].weight.to(Device::kCpu);
    for (int64_t channel = 0; channel < layers[layer].out(); ++channel) {
      const float factor = std::pow(10.0F, static_cast<float>(channel % 25 - 12));
      scale_(layers[layer].weight.slice(channel, 1), factor);
      scale_(layers[layer].bias.slice(channel, 1), factor);
      for (int64_t row = 0; row < next.size(0); ++row) next.slice(row, 1).data()[channel] /= factor;
    }
    layers[layer + 1].weight = next.to(Device::kCuda);
  }
  EXPECT_EQ(expect_accurate(layers, spheres({3000, 70})), 0);
}

TEST_F(SplitOperands, PointsOfAnyScaleStayOnTensorCores) {
  const std::vector<Affine> layers = layers_of({3, 64, 64, 128, 256}, 1);
  for (int exponent = -30; exponent <= 30; ++exponent) {
    SCOPED_TRACE(exponent);
    const float radius = std::pow(10.0F, static_cast<float>(exponent));
    EXPECT_EQ(expect_accurate(layers, spheres({2000, 3}, radius)), 0);
  }
}

// Without biases, every activation is as tiny as the points.
TEST_F(SplitOperands, ActivationsThatUnderflowAreLeftToTheFmaKernel) {
  const std::vector<Affine> layers = layers_of({3, 64, 64, 128, 256}, 1);
  for (const Affine& layer : layers) fill(layer.bias, 0);
  for (int exponent = -16; exponent <= 0; ++exponent) {
    SCOPED_TRACE(exponent);
    const int left =
        expect_accurate(layers, spheres({2000, 3}, std::pow(10.0F, static_cast<float>(exponent))));
    EXPECT_TRUE(exponent < -2 || left == 0);
    EXPECT_TRUE(exponent > -6 || left == 2);
  }
}

TEST_F(SplitOperands, WeightsThatAreNotFiniteGiveNaN) {
  for (const int layer : {0, 1, 2}) {
    for (const float fault : {NAN, INFINITY}) {
      SCOPED_TRACE(concat("layer ", layer, " has ", fault));
      const std::vector<Affine> layers = layers_of({3, 64, 128, 256}, 1);
      fill(layers[layer].weight.slice(9, 1), fault);
      const SplitPointMlp mlp(layers, Activation::kNone);
      EXPECT_TRUE(has_nan(mlp.max_over(spheres({500}))));
      EXPECT_TRUE(has_nan(mlp.max_over({spheres({500}), Pruning::kWherePossible})));
    }
  }
}

TEST_F(SplitOperands, OnePointOutOfRangeAffectsItsCloudAlone) {
  const std::vector<Affine> layers = layers_of({3, 16, 32, 64}, 1);
  square_(layers[0].weight);  // Minus infinity then vanishes in the ReLU.
  for (const float fault : {NAN, INFINITY, -INFINITY, 1e7F}) {
    SCOPED_TRACE(fault);
    const Clouds clouds = spheres({900, 5000, 5});
    std::fill_n(clouds.slice(1, 1).points().slice(1234, 1).data(), 3, fault);
    EXPECT_EQ(expect_accurate(layers, clouds), std::isfinite(fault) ? 1 : 0);
  }
}

TEST_F(SplitOperands, ACloudHasTheSameBitsInAnyBatch) {
  const SplitPointMlp mlp(layers_of({3, 64, 128, 1024}, 1), Activation::kRelu);
  const Clouds clouds = spheres({30000, 100, 2000}).to(Device::kCuda);
  const Tensor together = mlp.max_over(clouds);
  for (int64_t cloud = 0; cloud < clouds.count(); ++cloud) {
    EXPECT_EQ(mlp.max_over(clouds.slice(cloud, 1)).to_vector(),
              together.slice(cloud, 1).to_vector());
  }
}

TEST_F(SplitOperands, MostOfTheWorkIsLeftOut) {
  const SplitPointMlp mlp(layers_of({3, 64, 128, 1024}, 1), Activation::kNone);
  for (const float radius : {1.0F, 1e6F}) {
    SCOPED_TRACE(radius);
    PruningCounter counter;
    mlp.max_over({spheres({30000, 30000}, radius), Pruning::kWherePossible});
    EXPECT_GT(counter.share_left_out(), 0.6);
    EXPECT_LT(counter.share_left_out(), 0.98);
  }
}

TEST_F(SplitOperands, AModelMayAlsoHaveAChainForTheFmaKernel) {
  for (const int64_t first : {128, 256}) {
    SCOPED_TRACE(first);
    const Graph graph = ChainNetwork::build(
        [&](ChainNetwork& n, Value x) {
          const Value earlier = cloud_max(n.layers(x, {64, first, 512}));
          return cat(earlier, cloud_max(n.layers(x, {64, 384 - first, 512})));
        },
        3, Device::kCuda);
    const auto run = [&](Pruning pruning) {
      KernelOptions options;
      options.precision = Precision::kFp32;
      options.pruning = pruning;
      const Target target = Target::of(Device::kCuda, options);
      const Executor executor(Plan(graph, {"y"}, Mode::kInference, target, {point_mlp_max_rule}));
      return executor.run(spheres({30000}).to(Device::kCuda))[0].to_vector();
    };
    const std::vector<float> dense = run(Pruning::kNever);
    PruningCounter counter;
    EXPECT_EQ(run(Pruning::kWherePossible), dense);
    EXPECT_GT(counter.share_left_out(), 0.1);
  }
}

TEST_F(SplitOperands, OtherWidthsAreRefused) {
  EXPECT_TRUE(fails_with("cannot run point layers of 3-100-1000-24", [] {
    const SplitPointMlp mlp(layers_of({3, 100, 1000, 24}, 1), Activation::kNone);
  }));
}

}  // namespace
}  // namespace onecu
