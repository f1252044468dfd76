// Pruning must give the dense kernel's very bits, for any weights and points.
#include <cstring>
#include <utility>

#include "cloud_shapes.h"
#include "ops/fill.h"
#include "ops/point_mlp.h"
#include "ops/points/pruning_counter.h"
#include "ops/reductions.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

class Pruned : public EngineTest {
 protected:
  static Device device() { return engine().device; }
  // The CPU's dense kernel would take minutes on the GPU's sizes.
  static int64_t scaled(int64_t size) { return device() == Device::kCpu ? size / 16 + 1 : size; }

  static std::vector<Affine> random_layers(const PointMlpWidths& widths, uint64_t seed) {
    return random_affines(widths, seed, device());
  }

  static PointMlp mlp_of(const std::vector<Affine>& layers, Activation last = Activation::kNone) {
    return {layers, last, engine().kernel, precision_of(engine().kernel)};
  }

  // Returns the maxima.
  static Tensor expect_dense(const std::vector<Affine>& layers, const Clouds& clouds,
                             std::initializer_list<LayerTransform> folds = {},
                             Activation last = Activation::kNone) {
    const PointMlp mlp = mlp_of(layers, last);
    Tensor dense = mlp.max_over(clouds, folds).to(Device::kCpu);
    const PointBatch batch(clouds, Pruning::kWherePossible);
    EXPECT_TRUE(device() == Device::kCpu ? batch.ordered() : batch.sorted());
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
      const Clouds clouds = shaped(shape,
                                   {scaled(20000), 1, 47, 49, 63, 65, scaled(1024), scaled(1025),
                                    scaled(32768), scaled(32769)},
                                   ++seed);
      EXPECT_FALSE(has_nan(expect_dense(random_layers(widths, seed), clouds.to(device()))));
    }
  }
}

// The k-d tree has another shape for each, and the kernels take tiles in pairs and in groups.
TEST_P(Pruned, EveryNumberOfTiles) {
  std::vector<int64_t> sizes(scaled(70));
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = kTilePoints * (i + 1) - i % 3 * 31;
  expect_dense(random_layers({3, 64, 128, 1024}, 1),
               shaped(kCloudShapes[1], sizes, 1).to(device()));
}

TEST_P(Pruned, PointsWithMoreChannels) {
  uint64_t seed = 0;
  for (const CloudShape& shape : kCloudShapes) {
    const int64_t channels = 4 + static_cast<int64_t>(++seed % 3);
    SCOPED_TRACE(concat(shape.name, " with ", channels, " channels"));
    const Clouds clouds = shaped(shape, {scaled(20000), 1, 65, scaled(32769)}, seed, channels);
    // Most rows follow their coordinates, as normals do. The rest keep their noise.
    for (int64_t row = 0; row < clouds.rows(); ++row) {
      float* point = clouds.points().data() + channels * row;
      if (row % 997 != 0) std::copy_n(point, channels - 3, point + 3);
    }
    expect_dense(random_layers({channels, 64, 64, 128, 384}, seed), clouds.to(device()));
  }
}

// A card that gives a block only 64 KB has smaller tables in the sort, and smaller wmma blocks.
TEST_P(Pruned, WithTheSharedMemoryOfTuring) {
  if (engine().kernel != PointKernel::kWmma) GTEST_SKIP() << "Turing has only wmma";
  struct SmallerCard {
    size_t& bytes = const_cast<GpuInfo&>(gpu_info()).shared_bytes_per_block;
    const size_t real_bytes = std::exchange(bytes, size_t{64} << 10);
    ~SmallerCard() { bytes = real_bytes; }
  } const card;
  for (const int64_t channels : {3, 4, 6}) {
    for (const int shape : {1, 5}) {
      const Clouds clouds = shaped(kCloudShapes[shape], {32768, 1, 65, 40000}, 1, channels);
      expect_dense(random_layers({channels, 64, 128, 1024}, 1), clouds.to(device()));
    }
  }
}

TEST_P(Pruned, WeightsOfAnyScale) {
  const Clouds clouds = shaped(kCloudShapes[1], {scaled(30000), scaled(9000)}, 1).to(device());
  for (const int layer : {0, 1, 2}) {
    for (const float factor :
         {0.0F, 1e-40F, 1e-22F, 1e-6F, 1e-4F, 1e-2F, 1e2F, 1e4F, 1e19F, 1e37F}) {
      SCOPED_TRACE(concat("layer ", layer, " times ", factor));
      const std::vector<Affine> layers = random_layers({3, 64, 128, 512}, 7);
      scale_(layers[layer].weight, factor);
      scale_(layers[layer].bias, factor);
      fill(layers[2].weight.slice(100, 50), 0);
      expect_dense(layers, clouds);
    }
  }
}

// wgmma does not look for a maximum that the ReLU would turn into zero.
TEST_P(Pruned, ALastLayerWithARelu) {
  const Clouds clouds = shaped(kCloudShapes[1], {scaled(30000), 70, scaled(9000)}, 1).to(device());
  const std::vector<float> maxima =
      expect_dense(random_layers({3, 64, 128, 1024}, 3), clouds, {}, Activation::kRelu).to_vector();
  EXPECT_GT(std::count(maxima.begin(), maxima.end(), 0), 0);
}

TEST_P(Pruned, CloudsWithTheirOwnTransforms) {
  std::vector<int64_t> sizes(300);
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = i % 29 == 3 ? scaled(15000) : i % 5 * 70;
  const Tensor first = uniform({300, 3, 3}, 1, RandomKey(3), device());
  const Tensor second = uniform({300, 64, 64}, 0.2F, RandomKey(4), device());
  const Clouds clouds = shaped(kCloudShapes[1], sizes, 1);
  for (const Device place : {Device::kCpu, device()}) {
    expect_dense(random_layers({3, 64, 128, 256}, 2), clouds.to(place), {{0, first}, {1, second}});
  }
}

TEST_P(Pruned, ACloudThatIsSortedInPieces) {
  // The CPU orders parts of 131,072 points. On a grid of ties, it has little left to sort.
  const Clouds clouds = shaped(kCloudShapes[device() == Device::kCpu ? 5 : 7],
                               {5, PointBatch::kMaxSortedRows + 999, 700}, 1);
  expect_dense(
      random_layers(
          device() == Device::kCpu ? PointMlpWidths{3, 8, 8} : PointMlpWidths{3, 16, 32, 64}, 1),
      clouds.to(device()));
}

TEST_P(Pruned, OneFaultyPointIsNeverPruned) {
  for (const int large_layer : {0, 1}) {  // The one that overflows first.
    const std::vector<Affine> layers = random_layers({3, 16, 32, 64}, 1);
    square_(layers[0].weight);  // Minus infinity then vanishes in the ReLU.
    scale_(layers[large_layer].weight, 1000);
    for (const float fault : {NAN, INFINITY, -INFINITY, device() == Device::kCpu ? 3e38F : 1e4F}) {
      const Clouds clouds = shaped(kCloudShapes[1], {9000, 20000, 5}, 1);
      std::fill_n(clouds.slice(1, 1).points().slice(12345, 1).data(), 3, fault);
      const Tensor maxima = expect_dense(layers, clouds.to(device()));
      for (int64_t c = 0; c < 3; ++c) EXPECT_EQ(has_nan(maxima.slice(c, 1)), c == 1) << fault;
    }
  }
}

TEST_P(Pruned, MostOfTheWorkIsLeftOut) {
  const PointMlp mlp = mlp_of(random_layers({3, 64, 128, 1024}, 1));
  const Clouds spheres = shaped(kCloudShapes[1], std::vector<int64_t>(scaled(24), 30000), 1);
  const auto left_out = [&](Pruning pruning) {
    PruningCounter counter;
    mlp.max_over(PointBatch(spheres.to(device()), pruning));
    return counter.share_left_out();
  };
  EXPECT_EQ(left_out(Pruning::kNever), 0);
  const double share = left_out(Pruning::kWhereItPays);
  RecordProperty("share_left_out", concat(share));
  EXPECT_GT(share, 0.6);
  // More would mean that only the samples, which are one point in about 100, were counted.
  EXPECT_LT(share, 0.98);
}

// Nothing can be ruled out in a speck, so the wgmma tier gives up. Every pass must still be right.
TEST_P(Pruned, ABatchOnWhichTheBoundFails) {
  const Clouds specks =
      shaped(kCloudShapes[10], std::vector<int64_t>(scaled(100), scaled(20000)), 1).to(device());
  const PointBatch batch(specks, Pruning::kWherePossible);
  for (const uint64_t seed : {1, 2}) {
    const PointMlp mlp = mlp_of(random_layers({3, 64, 128, 1024}, seed));
    EXPECT_EQ(mlp.max_over(batch).to_vector(), mlp.max_over(specks).to_vector());
  }
}

TEST_P(Pruned, TheArgmaxIsTheFirstPointThatGivesEachMaximum) {
  if (!has_mma(engine().kernel)) GTEST_SKIP() << "this engine finds no argmax";
  constexpr int64_t kWidth = 100;
  const Clouds clouds = shaped(kCloudShapes[5], {3000, 1, 70, 9000}, 1);
  const std::vector<Affine> layers = random_layers({3, 64, 64, 128, kWidth}, 1);
  fill(layers.back().bias, 0);  // It could round two sums to one.
  const PointMlp mlp(layers, Activation::kRelu, engine().kernel, Precision::kFp16);
  std::vector<int64_t> each_row(clouds.rows() + 1);
  std::iota(each_row.begin(), each_row.end(), 0);
  const std::vector<float> values = mlp.max_over(Clouds(clouds.points(), each_row)).to_vector();
  std::vector<float> expected(clouds.count() * kWidth);
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto cloud = static_cast<int64_t>(i / kWidth);
    const float* column = values.data() + clouds.begin(cloud) * kWidth + i % kWidth;
    int64_t best = 0;
    for (int64_t row = 1; row < clouds.size(cloud); ++row) {
      if (column[row * kWidth] > column[best * kWidth]) best = row;
    }
    expected[i] = static_cast<float>(best);
  }
  for (const Pruning pruning : {Pruning::kNever, Pruning::kWherePossible}) {
    HeadQueue steps(engine().kernel, clouds.count());
    EXPECT_EQ(mlp.argmax_over({clouds.to(device()), pruning}, {}, steps).to_vector(), expected);
  }
}

ON_ENGINES(Pruned, (std::vector<Engine>{{"wgmma", Device::kCuda, PointKernel::kWgmma},
                                        {"mma", Device::kCuda, PointKernel::kMma},
                                        {"wmma", Device::kCuda, PointKernel::kWmma},
                                        {"cpu", Device::kCpu, PointKernel::kCpu}}));

TEST(PruningCounter, CountsADensePassAsNothingLeftOut) {
  const PointMlp mlp(random_affines({3, 8, 16}, 1, Device::kCpu), Activation::kNone,
                     PointKernel::kCpu, Precision::kFp32);
  PruningCounter counter;
  EXPECT_TRUE(fails_with("no fused point kernel has run", [&] { counter.share_left_out(); }));
  mlp.max_over(random_clouds({10, 20}, 3, 1));
  EXPECT_EQ(counter.share_left_out(), 0);
}

TEST(PointBatch, SortsOnlyLargeCloudsOfFewChannels) {
  const auto sorted = [](const std::vector<int64_t>& sizes, int64_t channels, Pruning pruning) {
    return PointBatch(random_clouds(sizes, channels, 1), pruning).sorted();
  };
  const std::vector<int64_t> large(40, 20000);
  EXPECT_TRUE(sorted(large, 3, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted(large, 3, Pruning::kNever));
  EXPECT_TRUE(sorted(large, 6, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted(large, 7, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted(large, 2, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted({20000}, 3, Pruning::kWhereItPays));
  EXPECT_FALSE(sorted(std::vector<int64_t>(600, 1024), 3, Pruning::kWhereItPays));
}

}  // namespace
}  // namespace onecu
