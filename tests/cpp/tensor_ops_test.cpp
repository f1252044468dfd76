#include "layers/dropout.h"
#include "layers/softmax.h"
#include "ops/batch_norm.h"
#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/one_hot.h"
#include "ops/reductions.h"
#include "ops/relu.h"
#include "ops/sample.h"
#include "ops/transpose.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

using Floats = std::vector<float>;
using Indices = std::vector<int32_t>;
using TensorOps = DeviceTest;

TEST_P(TensorOps, Fills) {
  EXPECT_EQ(zeros({2}, device()).to_vector(), (Floats{0, 0}));
  EXPECT_EQ(ones({2}, device()).to_vector(), (Floats{1, 1}));
  EXPECT_EQ(identity({2, 2, 3}, device()).to_vector(),
            (Floats{1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0}));
  EXPECT_EQ(one_hot(IndexTensor::from_vector({2, 0}, {2}, device()), 3).to_vector(),
            (Floats{0, 0, 1, 1, 0, 0}));
}

TEST_P(TensorOps, InitialisersHavePyTorchsVariance) {
  const Shape shape{300, 100, 2};
  const RandomKey key(1);
  EXPECT_TRUE(close_to(variance(kaiming_uniform(shape, key, device()).flatten(), 0),
                       Floats{2.0F / 200}, 0.02));
  EXPECT_TRUE(close_to(variance(xavier_uniform(shape, key, device()).flatten(), 0),
                       Floats{2.0F / 800}, 0.02));
  EXPECT_EQ(uniform({99}, 2, key, device()).to_vector(),
            uniform({99}, 2, key, Device::kCpu).to_vector());
}

TEST_P(TensorOps, Unary) {
  const Tensor x = tensor({1, 2}, {2});
  EXPECT_TRUE(close_to(exp(x), Floats{2.7182818F, 7.3890561F}, 1e-6));
  EXPECT_TRUE(close_to(log(x), Floats{0, 0.69314718F}, 1e-6));
  square_(x);
  scale_(x, 3);
  log_(x);
  exp_(x);
  EXPECT_TRUE(close_to(x, Floats{3, 12}, 1e-6));
  EXPECT_EQ(relu(tensor({-1, 2}, {2})).to_vector(), (Floats{0, 2}));
  EXPECT_TRUE(has_nan(relu(tensor({1, NAN, 3}, {3}))));
  EXPECT_FALSE(has_nan(x));
}

TEST_P(TensorOps, BinaryOpsBroadcast) {
  const Tensor column = tensor({10, 20}, {2, 1});
  const Tensor row = tensor({1, 2, 4}, {3});
  EXPECT_EQ(add(column, row).to_vector(), (Floats{11, 12, 14, 21, 22, 24}));
  EXPECT_EQ(sub(row, column).to_vector(), (Floats{-9, -8, -6, -19, -18, -16}));
  EXPECT_EQ(mul(column, row).to_vector(), (Floats{10, 20, 40, 20, 40, 80}));
  EXPECT_EQ(div(column, row).to_vector(), (Floats{10, 5, 2.5, 20, 10, 5}));
  EXPECT_TRUE(fails_with("[3] and [2] do not broadcast", [&] { add(row, column.flatten()); }));
  EXPECT_TRUE(fails_with("does not fit into", [&] { add_(row, column); }));

  const Tensor x = ones({2, 3}, device());
  add_(x, row, 2, 3);
  sub_(x, column);
  mask_fill_(x, tensor({0, 1, 0}, {3}), 9);
  EXPECT_EQ(x.to_vector(), (Floats{-5, 9, 4, -15, 9, -6}));
  EXPECT_EQ(mask(x, tensor({0, 1}, {2, 1})).to_vector(), (Floats{0, 0, 0, -15, 9, -6}));
}

TEST_P(TensorOps, Transpose) {
  const Tensor x = tensor({1, 2, 3, 4, 5, 6}, {2, 3});
  EXPECT_EQ(transpose(x).shape(), (Shape{3, 2}));
  EXPECT_EQ(transpose(x).to_vector(), (Floats{1, 4, 2, 5, 3, 6}));
  const Tensor y = random({2, 3, 1, 5});
  EXPECT_EQ(transpose(y, 0, 3).shape(), (Shape{5, 3, 1, 2}));
  EXPECT_EQ(transpose(y, 0, 3).to_vector()[4 * 6 + 1 * 2 + 1], y.to_vector()[15 + 1 * 5 + 4]);
}

TEST_P(TensorOps, ReductionsMatchPlainLoops) {
  for (const Shape& shape : {Shape{1, 1, 1}, Shape{3, 1025, 1}, Shape{2, 33, 131}}) {
    const Tensor x = random(shape);
    const Floats values = x.to_vector();
    std::vector<double> sums, means, variances;
    Floats maxima;
    Indices winners;
    for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
      Floats along;
      for (int64_t i = 0; i < shape[1]; ++i) {
        along.push_back(values[(line / shape[2] * shape[1] + i) * shape[2] + line % shape[2]]);
      }
      const auto length = static_cast<double>(along.size());
      sums.push_back(std::accumulate(along.begin(), along.end(), 0.0));
      means.push_back(sums.back() / length);
      variances.push_back(0);
      for (const float v : along) variances.back() += std::pow(v - means.back(), 2) / length;
      const auto winner = std::max_element(along.begin(), along.end());
      maxima.push_back(*winner);
      winners.push_back(static_cast<int32_t>(winner - along.begin()));
    }
    EXPECT_TRUE(close_to(sum(x, 1), sums, 1e-6));
    EXPECT_TRUE(close_to(mean(x, -2), means, 1e-6));
    EXPECT_TRUE(close_to(variance(x, 1), variances, 1e-6));
    EXPECT_EQ(max(x, 1).to_vector(), maxima);
    EXPECT_EQ(argmax(x, 1).to_vector(), winners);
  }
}

TEST_P(TensorOps, MaxOfTiesNegativesAndNan) {
  const Tensor x = tensor({-3, -1, -1, 5, NAN, NAN, -INFINITY, -INFINITY, -INFINITY}, {3, 3});
  EXPECT_EQ(argmax(x, 1).to_vector(), (Indices{1, 1, 0}));
  EXPECT_EQ(max(x, 1).to_vector()[0], -1);
}

TEST_P(TensorOps, SumsToAShape) {
  const Tensor x = ones({4, 2, 3}, device());
  EXPECT_EQ(sum_to(x, {2, 1}).to_vector(), (Floats{12, 12}));
  EXPECT_EQ(sum(x).to_vector(), Floats{24});
  EXPECT_EQ(mean(x).to_vector(), Floats{1});
  EXPECT_TRUE(fails_with("does not broadcast", [&] { sum_to(x, {2}); }));
}

TEST_P(TensorOps, SoftmaxSurvivesLargeScores) {
  const Tensor x = tensor({1000, 1000, -1000, -1001}, {2, 2});
  EXPECT_TRUE(close_to(Softmax(SoftmaxOutput::kProbability).forward(x),
                       Floats{0.5F, 0.5F, 0.73105858F, 0.26894142F}, 1e-6));
  EXPECT_TRUE(close_to(Softmax(SoftmaxOutput::kLog).forward(x),
                       Floats{-0.69314718F, -0.69314718F, -0.31326169F, -1.31326169F}, 1e-6));
}

TEST_P(TensorOps, BatchNormInBothLayouts) {
  const BatchNormParameters norm{tensor({2, -1}, {2}), tensor({1, 0}, {2}), tensor({1, 2}, {2}),
                                 tensor({4, 1}, {2}), 0};
  EXPECT_EQ(batch_norm(tensor({3, 4, 5, 6}, {2, 2}), norm).to_vector(), (Floats{3, -2, 5, -4}));
  EXPECT_EQ(batch_norm(tensor({3, 4, 5, 6}, {1, 2, 2}), norm).to_vector(), (Floats{3, 4, -3, -4}));
}

TEST_P(TensorOps, DropoutKeepsTheMean) {
  const Tensor x = ones({100000}, device());
  const Floats kept = Dropout(0.75F).forward(x, RandomKey(3)).to_vector();
  EXPECT_NEAR(std::count(kept.begin(), kept.end(), 4.0F), 25000, 500);
  EXPECT_NEAR(std::count(kept.begin(), kept.end(), 0.0F), 75000, 500);
  EXPECT_EQ(kept, dropout(x.to(Device::kCpu), 0.75F, RandomKey(3)).to_vector());
  EXPECT_EQ(Dropout::forward(x).to_vector(), x.to_vector());
}

TEST_P(TensorOps, SamplesAreDistinctSpreadAndIndependentOfTheBatch) {
  Floats rows(3005);
  std::iota(rows.begin(), rows.end(), 0.0F);
  const Clouds clouds(tensor(rows, {3005, 1}), {0, 5, 3005});
  const Clouds sample = sample_points(clouds, 1000, 7);
  EXPECT_EQ(sample.slice(0, 1).points().to_vector(), (Floats{0, 1, 2, 3, 4}));
  Floats picks = sample.slice(1, 1).points().to_vector();
  EXPECT_EQ(picks,
            sample_points(clouds.slice(1, 1).to(Device::kCpu), 1000, 7).points().to_vector());
  EXPECT_NE(picks, sample_points(clouds.slice(1, 1), 1000, 8).points().to_vector());
  std::sort(picks.begin(), picks.end());
  EXPECT_EQ(std::unique(picks.begin(), picks.end()) - picks.begin(), 1000);
  EXPECT_NEAR(picks[500], 1505, 150);
}

ON_EVERY_DEVICE(TensorOps);

}  // namespace
}  // namespace onecu
