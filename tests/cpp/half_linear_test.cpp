// The fp16 linear layer on every tier, against sums in float64 of the rounded operands.
#include "ops/points/half_linear.h"

#include "ops/cloud_max.h"
#include "ops/fill.h"
#include "ops/reductions.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

class HalfLinearOp : public EngineTest {
 protected:
  static Device device() { return engine().device; }
  static Affine random_layer(int64_t in, int64_t out) {
    return random_affines({in, out}, in + out, device())[0];
  }
  static HalfLinear packed(const Affine& layer, Activation activation) {
    return {layer, activation, engine().kernel};
  }
  static Tensor maxima_of(const HalfLinear& layer, const Clouds& x) {
    Tensor maxima = full({x.count(), layer.out()}, -INFINITY, device());
    layer.raise_to_cloud_max(maxima, x);
    return maxima;
  }
};

std::vector<float> rounded_to_half(const Tensor& x) {
  std::vector<float> values = x.to_vector();
  for (float& value : values) value = value_of_half_bits(half_bits_of(value));
  return values;
}

std::vector<double> exact_linear(const Tensor& x, const Affine& layer, Activation activation) {
  const std::vector<float> inputs = rounded_to_half(x), weights = rounded_to_half(layer.weight);
  const std::vector<float> bias = layer.bias.to_vector();
  const int64_t in = layer.in();
  std::vector<double> y;
  for (int64_t row = 0; row < x.size(0); ++row) {
    for (int64_t j = 0; j < layer.out(); ++j) {
      double sum = bias[j];
      for (int64_t k = 0; k < in; ++k) sum += double{inputs[row * in + k]} * weights[j * in + k];
      y.push_back(activation == Activation::kRelu ? std::max(sum, 0.0) : sum);
    }
  }
  return y;
}

TEST_P(HalfLinearOp, AnySizes) {
  const int64_t sizes[][3] = {{0, 5, 7},      {1, 1, 1},      {127, 3, 64},   {128, 64, 128},
                              {129, 65, 129}, {300, 131, 50}, {33, 256, 260}, {5, 1030, 12}};
  for (const auto& size : sizes) {
    for (const Activation activation : {Activation::kNone, Activation::kRelu}) {
      SCOPED_TRACE(testing::PrintToString(size));
      const Affine layer = random_layer(size[1], size[2]);
      const Tensor x = uniform({size[0], size[1]}, 1, RandomKey(1), device());
      const HalfLinear op = packed(layer, activation);
      const Tensor y = op.forward(x);
      EXPECT_EQ(y.shape(), (Shape{size[0], size[2]}));
      EXPECT_TRUE(close_to(y, exact_linear(x, layer, activation), 1e-5));
      EXPECT_EQ(to_tensor(op.forward_half(x)).to_vector(), rounded_to_half(y));
    }
  }
}

TEST_P(HalfLinearOp, AChainStaysInHalves) {
  const HalfLinear first = packed(random_layer(3, 77), Activation::kRelu);
  const HalfLinear second = packed(random_layer(77, 140), Activation::kNone);
  const Tensor x = uniform({200, 3}, 1, RandomKey(1), device());
  EXPECT_EQ(second.forward(first.forward_half(x)).to_vector(),
            second.forward(first.forward(x)).to_vector());
}

TEST_P(HalfLinearOp, ARowDoesNotDependOnItsBatch) {
  const HalfLinear op = packed(random_layer(200, 136), Activation::kNone);
  const Tensor x = uniform({300, 200}, 1, RandomKey(1), device());
  const Tensor y = op.forward(x);
  for (const int64_t row : {0, 77, 299}) {
    EXPECT_EQ(op.forward(x.slice(row, 1)).to_vector(), y.slice(row, 1).to_vector());
  }
}

TEST_P(HalfLinearOp, TheMaximumIsThatOfTheStoredResult) {
  const std::vector<std::vector<int64_t>> batches{
      {1}, {0, 0}, {128, 128}, {0, 1, 127, 0, 0, 400, 3, 16, 257, 0}, std::vector<int64_t>(70, 5)};
  for (const int64_t out : {1, 100, 257}) {
    for (const Activation activation : {Activation::kNone, Activation::kRelu}) {
      const HalfLinear op = packed(random_layer(70, out), activation);
      for (const std::vector<int64_t>& sizes : batches) {
        SCOPED_TRACE(concat(out, " channels of ", testing::PrintToString(sizes)));
        const Clouds x = random_clouds(sizes, 70, 1).to(device());
        const Tensor expected = full({x.count(), out}, -INFINITY, device());
        raise_to_cloud_max(expected, x.with_points(op.forward(x.points())));
        EXPECT_EQ(maxima_of(op, x).to_vector(), expected.to_vector());
      }
    }
  }
}

TEST_P(HalfLinearOp, ACloudMayComeInPieces) {
  const HalfLinear op = packed(random_layer(9, 40), Activation::kNone);
  const Clouds x = random_clouds({700, 2, 300}, 9, 1).to(device());
  const Tensor maxima = full({3, 40}, -INFINITY, device());
  for_each_piece(x, device(), 333, [&](const Clouds& piece, int64_t first_cloud) {
    op.raise_to_cloud_max(maxima.slice(first_cloud, piece.count()), piece);
  });
  EXPECT_EQ(maxima.to_vector(), maxima_of(op, x).to_vector());
}

TEST_P(HalfLinearOp, NothingHidesAValueThatIsNotFinite) {
  const Affine layer = random_layer(20, 33);
  square_(layer.weight);  // Minus infinity would then vanish in the ReLU, and in the maximum.
  const HalfLinear op = packed(layer, Activation::kRelu);
  for (const float fault : {NAN, INFINITY, -INFINITY, 7e4F, -7e4F}) {
    for (const int64_t row : {11, 200}) {  // In a tile of two clouds, and in a tile of one.
      const Clouds host = random_clouds({10, 400, 10}, 20, 1);
      host.points().data()[row * 20 + 19] = fault;
      const Clouds x = host.to(device());
      const std::vector<float> y = to_tensor(op.forward_half(x.points())).to_vector();
      for (size_t i = 0; i < y.size(); ++i) {
        ASSERT_EQ(std::isnan(y[i]), static_cast<int64_t>(i / 33) == row) << fault;
      }
      const std::vector<float> maxima = maxima_of(op, x).to_vector();
      for (size_t i = 0; i < maxima.size(); ++i) {
        ASSERT_EQ(std::isnan(maxima[i]), i / 33 == 1) << fault;
      }
    }
  }
}

TEST_P(HalfLinearOp, AnOverflowBetweenLayersReachesTheResult) {
  const HalfLinear first =
      packed({full({4, 2}, 300, device()), zeros({4}, device())}, Activation::kRelu);
  const HalfLinear second =
      packed({full({3, 4}, -1, device()), zeros({3}, device())}, Activation::kRelu);
  const Tensor x = Tensor::from_vector({1, 1, 200, 200}, {2, 2}, device());
  const Tensor y = second.forward(first.forward_half(x));
  EXPECT_FALSE(has_nan(y.slice(0, 1)));
  EXPECT_TRUE(has_nan(y.slice(1, 1)));
}

TEST_P(HalfLinearOp, RefusesWrongShapes) {
  const HalfLinear op = packed(random_layer(8, 4), Activation::kNone);
  const Clouds x = random_clouds({5}, 8, 1).to(device());
  EXPECT_TRUE(fails_with("has 7 channels", [&] { op.forward(zeros({2, 7}, device())); }));
  EXPECT_TRUE(fails_with("are not [1 clouds, 4]", [&] {
    op.raise_to_cloud_max(zeros({1, 5}, device()), x);
  }));
  EXPECT_TRUE(fails_with("have 5 points", [&] {
    op.raise_to_cloud_max(zeros({1, 4}, device()), to_half_matrix(zeros({6, 8}, device())), x);
  }));
}

ON_ENGINES(HalfLinearOp, fused_engines());

}  // namespace
}  // namespace onecu
