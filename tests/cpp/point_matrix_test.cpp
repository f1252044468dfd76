// Each fp16 training op against its fp32 twin, on values that fp16 holds exactly, so that no ReLU
// or maximum can go another way.
#include "ops/training/point_matrix.h"

#include "ops/binary.h"
#include "ops/fill.h"
#include "ops/training/point_argmax.h"
#include "ops/training/point_backward.h"
#include "ops/training/point_linear.h"
#include "ops/transpose.h"
#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

constexpr Device kGpu = Device::kCuda;

float value_of_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = (bits & 1023) + (exponent > 0 ? 1024 : 0);
  return std::ldexp(static_cast<float>(bits >> 15 != 0 ? -fraction : fraction),
                    std::max(exponent, 1) - 25);
}

Tensor true_values(const PointMatrix& x) {
  const cuda::HalfRows rows = x.half_rows();
  const std::vector<uint16_t> halves = x.halves.to_vector();
  const float scale = x.scale.defined() ? x.scale.to_vector()[0] : 1;
  std::vector<float> values(x.rows() * x.width);
  for (size_t i = 0; i < halves.size(); ++i) {
    const int column = rows.true_column(static_cast<int>(i % rows.stride));
    if (column < x.width) {
      values[i / rows.stride * x.width + column] += value_of_half(halves[i]) / scale;
    } else if (value_of_half(halves[i]) != 0) {
      ADD_FAILURE() << "padding is not zero";
    }
  }
  return Tensor::from_vector(values, {x.rows(), x.width}, kGpu);
}

struct Twins {
  explicit Twins(const PointMatrix& in_half)
      : half(in_half),
        exact(PointMatrix::of(half.batch.with_points(true_values(half)), Precision::kFp32)) {
    exact.after_relu = half.after_relu;
  }

  PointMatrix half, exact;
};

struct TwinGradients {
  const char* form;
  PendingGradient half, exact;
};

struct Widths {
  int64_t in, out;
  int64_t longest = 2500;  // Of the clouds.
  friend std::ostream& operator<<(std::ostream& to, Widths w) {
    return to << w.in << "_" << w.out << "_" << w.longest;
  }
};

class HalfOps : public testing::TestWithParam<Widths> {
 protected:
  void SetUp() override {
    if (!runs_in_half(gpu_info(), in(), out()))
      GTEST_SKIP() << "needs tensor cores; " << gpu_info().why_unusable;
    batch_ = random_clouds({1, 15, 17, 64, 65, GetParam().longest, 300}, in(), 1).to(kGpu);
  }

  static int64_t in() { return GetParam().in; }
  static int64_t out() { return GetParam().out; }
  Tensor random(const Shape& shape) { return uniform(shape, 1, RandomKey(++seed_), kGpu); }
  PointMatrix points() const { return PointMatrix::of(batch_, Precision::kFp16); }

  Twins features(int64_t width, Activation activation) {
    const PointMatrix x = points();
    return Twins(point_linear({&x, random({width, in()}), WeightOrder::kOutByIn, {}},
                              random({width}), activation));
  }

  Twins gradient(int64_t width, float scale) {
    PointMatrix dy = features(width, Activation::kNone).half;
    dy.scale = full({1}, scale, kGpu);
    return Twins(dy);
  }

  std::vector<TwinGradients> each_form_of_gradient(int64_t width) {
    const Twins y = features(width, Activation::kRelu), linear = features(width, Activation::kNone);
    const Twins first = gradient(width, 4), second = gradient(width, 2);
    const Tensor square = uniform({width, width}, 0.05F, RandomKey(0), kGpu);
    const InputCorrection correction{add(square, transpose(square)), random({width}),
                                     random({width})};
    const Tensor weight = random({40, width}), dy = random({batch_.count(), 40});
    const auto pool = [&](const PointMatrix& input) {
      return point_argmax(input, weight, correction.centre, zeros({40}, kGpu), Activation::kRelu);
    };
    const PointArgmax half = pool(y.half);
    PointArgmax exact = pool(y.exact);
    exact.rows = half.rows;
    exact.values = half.values;
    return {
        {"complete", PendingGradient::complete(first.half), PendingGradient::complete(first.exact)},
        {"without a ReLU",
         {linear.half, {first.half}, correction},
         {linear.exact, {first.exact}, correction}},
        {"two addends",
         {y.half, {first.half, second.half}, correction},
         {y.exact, {first.exact, second.exact}, correction}},
        {"sparse",
         {y.half, {argmax_gradient(half, dy).passed}, correction},
         {y.exact, {argmax_gradient(exact, dy).passed}, correction}}};
  }

  static testing::AssertionResult agree(const PointMatrix& half, const PointMatrix& exact) {
    return close_to(true_values(half), exact.exact.to_vector(), 1e-3);
  }

  Clouds batch_;
  uint64_t seed_ = 0;
};

TEST_P(HalfOps, Forward) {
  const Twins x(points());
  EXPECT_TRUE(close_to(x.exact.exact, batch_.points().to_vector(), in() <= 8 ? 1e-6 : 1e-3));
  const Tensor weight = random({out(), in()}), centre = random({in()}), bias = random({out()});
  const auto layer = [&](const PointMatrix& input) {
    return point_linear({&input, weight, WeightOrder::kOutByIn, centre}, bias, Activation::kRelu);
  };
  EXPECT_TRUE(agree(layer(x.half), layer(x.exact)));
  const Tensor transforms = random({batch_.count(), in(), in()});
  EXPECT_TRUE(agree(point_transform(x.half, transforms), point_transform(x.exact, transforms)));
}

TEST_P(HalfOps, Moments) {
  const Twins x(points());
  const Twins dy = gradient(out(), 256);
  const Moments expected = point_moments(x.exact);
  EXPECT_TRUE(close_to(point_moments(x.half).mean, expected.mean.to_vector(), 1e-4));
  EXPECT_TRUE(close_to(point_moments(x.half).covariance, expected.covariance.to_vector(), 1e-5));
  const Moments got = point_moments(dy.half, x.half, expected.mean);
  const Moments crossed = point_moments(dy.exact, x.exact, expected.mean);
  EXPECT_TRUE(close_to(got.mean, crossed.mean.to_vector(), 1e-5));
  EXPECT_TRUE(close_to(got.covariance, crossed.covariance.to_vector(), 1e-5));
  const Twins dx = gradient(in(), 0.5F);
  EXPECT_TRUE(close_to(cloud_products(x.half, dx.half),
                       cloud_products(x.exact, dx.exact).to_vector(), 1e-5));
}

TEST_P(HalfOps, Gradients) {
  const Twins x = features(in(), Activation::kRelu);
  const Twins dy = gradient(out(), 4), dx = gradient(in(), 8), addend = gradient(in(), 2);
  const Tensor weight = random({out(), in()}), matrix = random({in(), in()});
  const Tensor centre = random({in()}), constant = random({in()});
  const auto through_layer = [&](const PointMatrix& input, const PointMatrix& above) {
    return point_gradient(input,
                          {{&above, weight, WeightOrder::kInByOut, {}},
                           {&input, matrix, WeightOrder::kOutByIn, centre}},
                          constant, nullptr, above.scale);
  };
  EXPECT_TRUE(agree(through_layer(x.half, dy.half), through_layer(x.exact, dy.exact)));
  const Tensor transforms = random({batch_.count(), in(), in()});
  const auto through_transform = [&](const PointMatrix& input, const PointMatrix& above,
                                     const PointMatrix& extra) {
    return point_gradient(input, {{&above, transforms, WeightOrder::kOutByIn, {}}}, {}, &extra,
                          above.scale);
  };
  EXPECT_TRUE(agree(through_transform(x.half, dx.half, addend.half),
                    through_transform(x.exact, dx.exact, addend.exact)));
}

TEST_P(HalfOps, AResultBringsItsOwnMoments) {
  const Twins transformed(point_transform(points(), random({batch_.count(), in(), in()})));
  for (const Twins& y : {features(out(), Activation::kRelu), transformed}) {
    const Moments got = point_moments(y.half), expected = point_moments(y.exact);
    EXPECT_TRUE(close_to(got.mean, expected.mean.to_vector(), 1e-4));
    EXPECT_TRUE(close_to(got.covariance, expected.covariance.to_vector(), 1e-5));
  }
}

TEST_P(HalfOps, ALayerTakesEachFormOfGradient) {
  const Twins x(points());
  const Affine affine{random({out(), in()}), random({out()})};
  const BatchNormParameters norm{random({out()}), random({out()}), random({out()}),
                                 random({out()})};
  const FoldedBatch folded =
      fold_batch_statistics(affine, norm, point_moments(x.exact), batch_.rows());
  for (const TwinGradients& dy : each_form_of_gradient(out())) {
    const auto run = [&](const PointMatrix& input, const PendingGradient& above) {
      const Tensor weight_gradient({out(), in()}, kGpu);
      const BatchNormGradients gradients{Tensor({out()}, kGpu), Tensor({out()}, kGpu)};
      const MomentNormBackward layer(folded, affine.weight, norm.weight, weight_gradient,
                                     gradients);
      const PointMatrix dx = layer_backward(input, above, layer, InputGradient::kNeeded).resolved();
      return std::vector<Tensor>{dx.values(), weight_gradient, gradients.weight, gradients.bias};
    };
    const std::vector<Tensor> got = run(x.half, dy.half), expected = run(x.exact, dy.exact);
    // dx comes from five roundings to fp16, and the correction cancels a part of it.
    EXPECT_TRUE(close_to(got[0], expected[0].to_vector(), 2e-3)) << dy.form;
    for (size_t i = 1; i < got.size(); ++i)
      EXPECT_TRUE(close_to(got[i], expected[i].to_vector(), 1e-3)) << dy.form << ", result " << i;
  }
}

TEST_P(HalfOps, AFusedTransformTakesEachFormOfGradient) {
  const Twins x(points());
  if (!fuses_transform_backward(x.half)) GTEST_SKIP() << "no fused kernel for this width and card";
  const Tensor transforms = random({batch_.count(), in(), in()});
  for (const TwinGradients& dy : each_form_of_gradient(in())) {
    const TransformGradients got =
        fused_transform_backward(x.half, dy.half, transforms, InputGradient::kNeeded);
    const PointMatrix exact = dy.exact.resolved();
    const PointTerm term{&exact, transforms, WeightOrder::kOutByIn, {}};
    EXPECT_TRUE(agree(got.passed, point_gradient(x.exact, {term}, {}, nullptr, {}))) << dy.form;
    EXPECT_TRUE(close_to(got.transforms, cloud_products(x.exact, exact).to_vector(), 1e-3))
        << dy.form;
  }
}

TEST_P(HalfOps, Winners) {
  const Twins x = features(out(), Activation::kRelu);
  for (const int64_t width : {40, 1100}) {
    const Tensor weight = random({width, out()}), centre = random({out()}), bias = random({width});
    fill(weight.slice(1, 1), 0);  // All points tie, and the first must win.
    const PointArgmax half = point_argmax(x.half, weight, centre, bias, Activation::kNone);
    PointArgmax exact = point_argmax(x.exact, weight, centre, bias, Activation::kNone);
    EXPECT_TRUE(close_to(half.values, exact.values.to_vector(), 1e-4));
    EXPECT_EQ(half.rows.to_vector()[5 * width + 1], batch_.begin(5));

    exact.rows = half.rows;  // Rounded weights may choose the other of two close points.
    const Tensor dy = random({batch_.count(), width});
    scale_(dy, 1e-7F);
    const ArgmaxGradient got = argmax_gradient(half, dy), expected = argmax_gradient(exact, dy);
    EXPECT_TRUE(close_to(got.moments.mean, expected.moments.mean.to_vector(), 1e-5));
    EXPECT_TRUE(close_to(got.moments.covariance, expected.moments.covariance.to_vector(), 1e-5));
    EXPECT_TRUE(agree(PendingGradient{x.half, {got.passed}, {}}.resolved(),
                      PendingGradient{x.exact, {expected.passed}, {}}.resolved()));
  }
}

INSTANTIATE_TEST_SUITE_P(Widths, HalfOps,
                         testing::Values(Widths{3, 64}, Widths{6, 5}, Widths{64, 64},
                                         Widths{64, 128}, Widths{24, 100}, Widths{128, 16},
                                         Widths{64, 128, 70001}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace onecu
