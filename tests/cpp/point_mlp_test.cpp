// Each fused kernel against its plain twin.
#include "ops/point_mlp.h"

#include "ops/cloud_max.h"
#include "ops/fill.h"
#include "ops/linear.h"
#include "ops/reductions.h"
#include "ops/transform.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

class FusedKernel : public EngineTest {
 protected:
  static std::vector<Affine> random_layers(const PointMlpWidths& widths, uint64_t seed) {
    return random_affines(widths, seed, engine().device);
  }

  static PointMlp fuse(const std::vector<Affine>& layers, Activation last = Activation::kNone) {
    return {layers, last, engine().kernel, Precision::kFp16};
  }

  static std::vector<float> twin(const std::vector<Affine>& layers, Activation last, Clouds x,
                                 const std::vector<Tensor>& transforms = {}) {
    for (size_t i = 0; i < layers.size(); ++i) {
      if (i < transforms.size()) x = x.with_points(transform_points(x, transforms[i]));
      x = x.with_points(
          linear(x.points(), layers[i], i + 1 < layers.size() ? Activation::kRelu : last));
    }
    const Tensor maxima = full({x.count(), x.channels()}, -INFINITY, x.device());
    raise_to_cloud_max(maxima, x);
    return maxima.to_vector();
  }

  static void expect_twin(const PointMlpWidths& widths, const std::vector<int64_t>& sizes,
                          uint64_t seed) {
    SCOPED_TRACE(testing::PrintToString(widths) + " " + testing::PrintToString(sizes));
    const std::vector<Affine> layers = random_layers(widths, seed);
    const Clouds clouds = random_clouds(sizes, widths[0], seed).to(engine().device);
    const Activation last = seed % 2 == 0 ? Activation::kNone : Activation::kRelu;
    EXPECT_TRUE(close_to(fuse(layers, last).max_over(clouds), twin(layers, last, clouds),
                         engine().tolerance()));
  }
};

TEST_P(FusedKernel, EdgeShapes) {
  const std::vector<PointMlpWidths> models{
      {3, 64, 128, 1024}, {3, 64, 64, 128, 1024}, {3, 64, 64, 64, 128, 1024}, {4, 24, 100, 1000},
      {6, 8, 16, 40},     {64, 64, 128, 640},     {3, 64, 128, 1153}};
  uint64_t seed = 0;
  for (const PointMlpWidths& widths : models) {
    expect_twin(widths, {1}, ++seed);
    expect_twin(widths, {1, 10, 11, 49, 127, 128, 129, 257, 700}, ++seed);
  }
}

TEST_P(FusedKernel, RandomShapes) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    uint64_t draws = 0;
    const auto up_to = [&](int64_t most) {
      return 1 + static_cast<int64_t>(RandomKey(seed).bits(draws++) % most);
    };
    PointMlpWidths widths{up_to(9)};
    for (int64_t i = up_to(3); i > 0; --i) widths.push_back(8 + up_to(56));
    widths.insert(widths.end(), {8 + up_to(120), 16 + up_to(600)});
    std::vector<int64_t> sizes(up_to(12));
    for (int64_t& size : sizes) size = up_to(up_to(900));
    expect_twin(widths, sizes, seed);
  }
}

TEST_P(FusedKernel, ManyCloudsWithTheirOwnTransforms) {
  for (const PointMlpWidths& widths : {PointMlpWidths{6, 64, 128, 256}, {3, 24, 40, 100, 130}}) {
    std::vector<int64_t> sizes(600);  // Several to a block on any card.
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = i % 7 == 0 ? 150 : 1 + i % 5;
    const Clouds clouds = random_clouds(sizes, widths[0], 1).to(engine().device);
    const std::vector<Affine> layers = random_layers(widths, 2);
    const Tensor first = uniform({600, 3, 3}, 1, RandomKey(3), engine().device);
    const Tensor second = uniform({600, widths[1], widths[1]}, 0.2F, RandomKey(4), engine().device);
    EXPECT_TRUE(close_to(fuse(layers).max_over(clouds, {{0, first}, {1, second}}),
                         twin(layers, Activation::kNone, clouds, {first, second}),
                         engine().tolerance()));
  }
}

TEST_P(FusedKernel, MaximaMayAllBeNegative) {
  const std::vector<Affine> layers = random_layers({3, 64, 128, 200}, 1);
  square_(layers[2].weight);
  scale_(layers[2].weight, -1);
  fill(layers[2].bias, 0);
  const Clouds clouds = random_clouds({3, 200}, 3, 1).to(engine().device);
  const Tensor maxima = fuse(layers).max_over(clouds);
  EXPECT_LT(max(maxima.flatten(), 0).to_vector()[0], 0);
  EXPECT_TRUE(close_to(maxima, twin(layers, Activation::kNone, clouds), engine().tolerance()));
}

TEST_P(FusedKernel, AFaultyCloudGetsNanAndItsNeighboursDoNot) {
  const std::vector<Affine> layers = random_layers({3, 16, 32, 64}, 1);
  square_(layers[0].weight);  // Minus infinity then vanishes in the ReLU.
  const PointMlp mlp = fuse(layers, Activation::kRelu);
  for (const float fault : {NAN, INFINITY, -INFINITY, engine().half() ? 1e7F : 3.4e38F}) {
    const Clouds clouds = random_clouds({130, 300, 5}, 3, 1);
    std::fill_n(clouds.slice(1, 1).points().slice(299, 1).data(), 3, fault);
    const Tensor maxima = mlp.max_over(clouds);
    for (int64_t c = 0; c < 3; ++c) EXPECT_EQ(has_nan(maxima.slice(c, 1)), c == 1) << fault;
  }
}

TEST_P(FusedKernel, OtherShapesRunOrAreRefused) {
  for (const PointMlpWidths& widths : {PointMlpWidths{3, 100, 1000, 24}, {3, 50, 70}}) {
    if (engine().half()) {
      EXPECT_TRUE(fails_with("cannot run point layers", [&] { fuse(random_layers(widths, 1)); }));
      EXPECT_EQ(choose_kernel(PointKernel::kAuto, Device::kCuda, Precision::kFp16, {widths}),
                PointKernel::kFma);
    } else {
      expect_twin(widths, {1, 200}, 1);
    }
  }
  if (engine().kernel != PointKernel::kWgmma) expect_twin({3, 32, 32, 32, 32, 64, 96}, {5, 300}, 2);
}

ON_ENGINES(FusedKernel, fused_engines());

TEST(ChooseKernel, ListsWhatIsAvailable) {
  EXPECT_TRUE(fails_with("wgmma kernel is not available on this device; available: cpu", [] {
    choose_kernel(PointKernel::kWgmma, Device::kCpu, Precision::kFp16, {});
  }));
}

}  // namespace
}  // namespace onecu
