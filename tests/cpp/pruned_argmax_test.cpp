// Training's pruned argmax must find the dense kernel's very rows, ties included.
#include "cloud_shapes.h"
#include "ops/fill.h"
#include "ops/linear.h"
#include "ops/points/pruning_counter.h"
#include "ops/training/point_argmax.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

class PrunedArgmax : public testing::Test {
 protected:
  static constexpr Device kCard = Device::kCuda;

  void SetUp() override {
    if (!gpu_info().code_has_wgmma) GTEST_SKIP() << "needs Hopper; " << gpu_info().why_unusable;
  }

  static PointMatrix features_of(const Clouds& clouds, int64_t width) {
    Tensor x = clouds.points();
    for (const Affine& layer : random_affines({clouds.channels(), 32, width}, 1, kCard))
      x = linear(x, layer, Activation::kRelu);
    return PointMatrix::of(clouds.with_points(x), Precision::kFp16, true);
  }

  static PointArgmax winners(const PointMatrix& x, const Tensor& weight, const SortedRows* sorted) {
    return point_argmax(x, weight, zeros({x.width}, kCard), zeros({weight.size(0)}, kCard),
                        Activation::kNone, sorted);
  }

  static void expect_dense(const Clouds& clouds, const PointMatrix& x, int64_t width) {
    const Tensor weight = uniform({width, x.width}, 1, RandomKey(width), kCard);
    fill(weight.slice(1, 1), 0);
    const SortedRows sorted(clouds);
    EXPECT_EQ(winners(x, weight, &sorted).rows.to_vector(),
              winners(x, weight, nullptr).rows.to_vector());
  }
};

TEST_F(PrunedArgmax, EveryShapeOfCloud) {
  uint64_t seed = 0;
  for (const CloudShape& shape : kCloudShapes) {
    SCOPED_TRACE(shape.name);
    const int64_t channels = 3 + static_cast<int64_t>(++seed % 4);
    const Clouds clouds = shaped(shape, {20000, 1, 63, 65, 129, 32769}, seed, channels).to(kCard);
    expect_dense(clouds, features_of(clouds, 128), 1024);
    expect_dense(clouds, features_of(clouds, 100), seed % 2 == 0 ? 40 : 1153);
  }
}

TEST_F(PrunedArgmax, RowsThatDoNotFollowTheirPoints) {
  const Clouds clouds = shaped(kCloudShapes[5], {700, 130}, 1).to(kCard);
  const Tensor noise = uniform({clouds.rows(), 128}, 1, RandomKey(2), kCard);
  square_(noise);
  expect_dense(clouds, PointMatrix::of(clouds.with_points(noise), Precision::kFp16, true), 300);
}

// With so few tiles that it cannot give up, every tie is the pruned kernel's to break.
TEST_F(PrunedArgmax, TiesOfEitherSign) {
  for (const int shape : {4, 5, 10}) {
    const Clouds clouds = shaped(kCloudShapes[shape], {900, 200}, 1).to(kCard);
    expect_dense(clouds, features_of(clouds, 128), 1024);
  }
}

TEST_F(PrunedArgmax, ARowOfNaNsStillGivesRowsOfTheCloud) {
  const Clouds clouds = shaped(kCloudShapes[1], {100, 200}, 1).to(kCard);
  const Tensor features = uniform({clouds.rows(), 128}, 1, RandomKey(2), kCard);
  fill(features.slice(100, 200), NAN);
  const SortedRows sorted(clouds);
  const PointMatrix x = PointMatrix::of(clouds.with_points(features), Precision::kFp16, true);
  const IndexTensor rows = winners(x, uniform({64, 128}, 1, RandomKey(3), kCard), &sorted).rows;
  for (const int32_t row : rows.slice(1, 1).to_vector()) EXPECT_TRUE(row >= 100 && row < 300);
}

TEST_F(PrunedArgmax, MostOfTheWorkIsLeftOut) {
  const Clouds spheres = shaped(kCloudShapes[1], std::vector<int64_t>(70, 30000), 1).to(kCard);
  EXPECT_TRUE(SortedRows::pay_for(spheres, Pruning::kWhereItPays));
  EXPECT_FALSE(SortedRows::pay_for(spheres.slice(0, 2), Pruning::kWhereItPays));
  const SortedRows sorted(spheres);
  PruningCounter counter;
  winners(features_of(spheres, 128), uniform({1024, 128}, 1, RandomKey(1), kCard), &sorted);
  EXPECT_GT(counter.share_left_out(), 0.6);
  EXPECT_LT(counter.share_left_out(), 0.98);
}

}  // namespace
}  // namespace onecu
