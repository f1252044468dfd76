#include "ops/matmul.h"

#include "backends/cpu/panel_product.h"
#include "ops/binary.h"
#include "ops/linear.h"
#include "ops/transform.h"
#include "ops/transpose.h"
#include "support.h"

namespace onecu {
namespace {

using Products = DeviceTest;

std::vector<double> plain_product(const Tensor& a, const Tensor& b) {
  const std::vector<float> left = a.to_vector(), right = b.to_vector();
  const int64_t m = a.size(-2), k = a.size(-1), n = b.size(-1);
  std::vector<double> result((a.rank() == 3 ? a.size(0) : 1) * m * n);
  for (int64_t i = 0; i < static_cast<int64_t>(result.size()); ++i) {
    const int64_t corner = b.rank() == 3 ? i / (m * n) * k * n : 0;
    for (int64_t j = 0; j < k; ++j) {
      result[i] += static_cast<double>(left[i / n * k + j]) * right[corner + j * n + i % n];
    }
  }
  return result;
}

TEST_P(Products, MatchPlainLoops) {
  // Batch, m, k, n: one past each tile edge, and enough blocks for each GPU tile size.
  for (const Shape& s : {Shape{1, 1, 1, 1}, Shape{2, 17, 129, 49}, Shape{3, 65, 3, 289},
                         Shape{1, 321, 65, 321}, Shape{40, 65, 33, 66}, Shape{2, 3, 0, 2}}) {
    const Tensor a = random({s[0], s[1], s[2]});
    const Tensor b = random({s[0], s[2], s[3]});
    const Tensor shared = random({s[2], s[3]});
    EXPECT_TRUE(close_to(bmm(a, b), plain_product(a, b), 1e-6)) << s;
    EXPECT_TRUE(close_to(matmul(a, shared), plain_product(a, shared), 1e-6)) << s;
  }
  EXPECT_EQ(matmul(random({2, 3}), random({3, 4})).shape(), (Shape{2, 4}));
  EXPECT_TRUE(fails_with("[2, 3] by [4, 2]", [&] { matmul(random({2, 3}), random({4, 2})); }));
}

TEST_P(Products, LinearAndConv1d) {
  const Affine affine{random({70, 19}), random({70})};
  const Tensor x = random({3, 37, 19});
  const std::vector<float> expected =
      add(matmul(x, transpose(affine.weight)), affine.bias).to_vector();
  EXPECT_TRUE(close_to(linear(x, affine), expected, 1e-6));
  EXPECT_TRUE(close_to(transpose(conv1d(transpose(x), affine)), expected, 1e-6));
  EXPECT_TRUE(fails_with("linear: input has 37 channels, weight expects 19",
                         [&] { linear(transpose(x), affine); }));
}

TEST_P(Products, ARowIsTheSameInAnyBatch) {
  const Affine affine{random({512, 300}), random({512})};
  const Tensor x = random({1000, 300});
  const std::vector<float> alone = linear(x.slice(0, 1), affine).to_vector();
  for (const int64_t rows : {7, 250, 1000}) {
    EXPECT_EQ(linear(x.slice(0, rows), affine).slice(0, 1).to_vector(), alone);
  }
}

TEST_P(Products, LongSumsInTheFastestOrder) {
  for (const Shape& s : {Shape{1, 64, 1}, Shape{33, 513, 17}, Shape{32, 4099, 250}}) {
    const Tensor a = random({s[0], s[1]}), b = random({s[1], s[2]});
    const std::vector<double> expected = plain_product(a, b);
    EXPECT_TRUE(close_to(linear_backward_input(a, b), expected, 2e-6)) << s;
    const Tensor gradient({s[0], s[2]}, device());
    linear_backward_weight(b, transpose(a), gradient);
    EXPECT_TRUE(close_to(gradient, expected, 2e-6)) << s;
  }
}

TEST_P(Products, FoldingATransformEqualsApplyingIt) {
  for (const int64_t channels : {3, 6}) {
    const Clouds clouds = random_clouds({4, 9}, channels, 5).to(device());
    const Tensor transforms = random({2, 3, 3});
    const Tensor weight = random({20, channels});
    const Clouds moved = clouds.with_points(transform_points(clouds, transforms));
    const Tensor folded = fold_transforms(weight, transforms);
    for (int64_t c = 0; c < 2; ++c) {
      EXPECT_TRUE(close_to(matmul(clouds.slice(c, 1).points(), transpose(folded.slice(c, 1))),
                           plain_product(moved.slice(c, 1).points(), transpose(weight)), 1e-6));
    }
  }
}

ON_EVERY_DEVICE(Products);

TEST(PanelProduct, EveryInstructionSetMatchesPlainLoops) {
  const Tensor a = uniform({16, 21}, 1, RandomKey(1), Device::kCpu);
  const Tensor b = uniform({21, cpu::kPanelColumns}, 1, RandomKey(2), Device::kCpu);
  const Tensor groups = transpose(a.reshape({2, cpu::kGroupRows, 21}));
  const std::vector<double> sums = plain_product(a, b);
  const std::vector<float> bias(16, 0.5F);
  std::vector<double> rectified = sums;
  for (double& value : rectified) value = std::max(value + 0.5, 0.0);
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    SCOPED_TRACE(set.name);
    const Tensor out({16, cpu::kPanelColumns}, Device::kCpu);
    set.multiply(
        {groups.data(), b.data(), 16, 21, cpu::PanelResult::kAccumulators, nullptr, out.data()});
    EXPECT_TRUE(close_to(out, sums, 1e-6));
    set.multiply(
        {groups.data(), b.data(), 16, 21, cpu::PanelResult::kRelu, bias.data(), out.data()});
    EXPECT_TRUE(close_to(out, rectified, 1e-6));
    std::vector<float> lanes(size_t{16} * cpu::kMaximumLanes, -INFINITY);
    set.multiply(
        {groups.data(), b.data(), 16, 21, cpu::PanelResult::kMaxima, nullptr, lanes.data()});
    EXPECT_NEAR(*std::max_element(lanes.end() - cpu::kMaximumLanes, lanes.end()),
                *std::max_element(sums.end() - cpu::kPanelColumns, sums.end()), 1e-5);
  }
}

}  // namespace
}  // namespace onecu
