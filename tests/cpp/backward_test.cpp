// Each backward pass against finite differences of its forward pass.
#include <functional>

#include "layers/batch_norm1d.h"
#include "layers/conv1d.h"
#include "layers/dropout.h"
#include "layers/relu.h"
#include "layers/softmax.h"
#include "ops/cloud_argmax.h"
#include "ops/fill.h"
#include "ops/losses.h"
#include "ops/matmul.h"
#include "ops/points/transform_backward.h"
#include "ops/reductions.h"
#include "ops/transform.h"
#include "ops/unary.h"
#include "random_weights.h"
#include "support.h"

namespace onecu {
namespace {

class BackwardOps : public DeviceTest {
 protected:
  using Forward = std::function<Tensor()>;

  // `gradient` must be that of sum(forward() * dy) at `x`, which `forward` reads.
  static testing::AssertionResult is_gradient(const Tensor& gradient, const Tensor& x,
                                              const Forward& forward, const Tensor& dy) {
    constexpr float kStep = 1.0F / 128;
    const std::vector<float> weights = dy.to_vector();
    const std::vector<float> start = x.to_vector();
    const auto total_at = [&](int64_t i, float value) {
      fill(x.flatten().slice(i, 1), value);
      const std::vector<float> y = forward().to_vector();
      return std::inner_product(y.begin(), y.end(), weights.begin(), 0.0);
    };
    std::vector<double> slopes;
    for (int64_t i = 0; i < x.elements(); ++i) {
      slopes.push_back((total_at(i, start[i] + kStep) - total_at(i, start[i] - kStep)) /
                       (2 * kStep));
      fill(x.flatten().slice(i, 1), start[i]);
    }
    return close_to(gradient, slopes, 1e-3);
  }

  // Values further from zero and from each other than a finite difference reaches.
  static Tensor spaced(const Shape& shape) {
    std::vector<float> values(shape.elements());
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = 0.1F * static_cast<float>(RandomKey(1).shuffled(i, values.size())) - 0.55F;
    }
    return tensor(values, shape);
  }

  const RandomWeights weights_{tiny_sizes()};
};

TEST_P(BackwardOps, Conv1dAndLinear) {
  Conv1d layer(weights_, "feat.conv1", device());
  ParameterList list;
  layer.list_parameters(list, "conv");
  const ParameterSet parameters(list);
  EXPECT_EQ(parameters.snapshot(0).read("conv.weight").shape, (std::vector<int64_t>{8, 3, 1}));
  for (const Shape& shape : {Shape{5, 3}, Shape{2, 3, 4}}) {
    const Tensor x = random(shape);
    const Tensor dy = random(shape.resized(1, 8));
    const Forward forward = [&] { return layer.forward(x); };
    EXPECT_TRUE(is_gradient(layer.backward(x, dy), x, forward, dy));
    EXPECT_TRUE(is_gradient(layer.weight_gradient, layer.weight, forward, dy));
    EXPECT_TRUE(is_gradient(layer.bias_gradient, layer.bias, forward, dy));
  }
}

TEST_P(BackwardOps, AWeightGradientOverManyRows) {
  for (const int64_t rows : {2048, 2049, 70001}) {
    const Tensor x = random({rows, 5});
    const Tensor dy = random({rows, 3});
    const Tensor gradient({3, 5}, device());
    linear_backward_weight(x, dy, gradient);
    const Tensor products = mul(dy.unsqueeze(2), x.unsqueeze(1));
    EXPECT_TRUE(close_to(gradient, sum(products, 0).to_vector(), 1e-5));
  }
}

TEST_P(BackwardOps, BatchNorm) {
  BatchNorm1d norm(weights_, "feat.bn1", device());
  ParameterList list;
  norm.list_parameters(list, "bn");
  const ParameterSet parameters(list);
  for (const Shape& shape : {Shape{7, 8}, Shape{3, 8, 2}}) {
    const Tensor x = random(shape);
    const Tensor dy = random(shape);
    const Forward forward = [&] { return norm.forward_training(x).y; };
    EXPECT_TRUE(is_gradient(norm.backward(norm.forward_training(x), dy), x, forward, dy));
    EXPECT_TRUE(is_gradient(norm.gradients.weight, norm.parameters.weight, forward, dy));
    EXPECT_TRUE(is_gradient(norm.gradients.bias, norm.parameters.bias, forward, dy));
  }
  EXPECT_TRUE(fails_with("more than one value", [&] { norm.forward_training(random({1, 8})); }));
}

TEST_P(BackwardOps, RunningStatisticsFollowPyTorchsRule) {
  const BatchNormParameters norm{ones({1}, device()), zeros({1}, device()), zeros({1}, device()),
                                 ones({1}, device())};
  batch_norm_training(tensor({1, 2, 6}, {3, 1}), norm, Activation::kNone);
  EXPECT_FLOAT_EQ(norm.running_mean.to_vector()[0], 0.3F);
  EXPECT_FLOAT_EQ(norm.running_var.to_vector()[0], 0.9F + 0.1F * 7);
}

TEST_P(BackwardOps, Activations) {
  const Tensor x = spaced({3, 4});
  const Tensor dy = random({3, 4});
  EXPECT_TRUE(is_gradient(
      Relu::backward(relu(x), dy), x, [&] { return relu(x); }, dy));
  EXPECT_TRUE(is_gradient(
      exp_backward(exp(x), dy), x, [&] { return exp(x); }, dy));
  const Tensor positive = exp(x);
  EXPECT_TRUE(is_gradient(
      log_backward(positive, dy), positive, [&] { return log(positive); }, dy));
  for (const SoftmaxOutput kind : {SoftmaxOutput::kLog, SoftmaxOutput::kProbability}) {
    const Softmax layer(kind);
    EXPECT_TRUE(is_gradient(
        layer.backward(layer.forward(x), dy), x, [&] { return layer.forward(x); }, dy));
  }
  const Dropout layer(0.5F);
  const RandomKey key(1);
  EXPECT_TRUE(is_gradient(
      layer.backward(dy, key), x, [&] { return layer.forward(x, key); }, dy));
}

TEST_P(BackwardOps, BinaryOpsAndProducts) {
  const struct {
    Tensor (*forward)(const Tensor&, const Tensor&);
    OperandGradients (*backward)(const Tensor&, const Tensor&, const Tensor&);
    Shape a, b;
  } cases[] = {{add, add_backward, {2, 1}, {3}},
               {sub, sub_backward, {2, 3}, {3}},
               {mul, mul_backward, {2, 1}, {2, 3}},
               {div, div_backward, {2, 3}, {2, 1}},
               {matmul, matmul_backward, {2, 3, 4}, {4, 2}},
               {bmm, matmul_backward, {2, 1, 4}, {2, 4, 3}}};
  for (const auto& op : cases) {
    const Tensor a = random(op.a);
    const Tensor b = exp(random(op.b));
    const Forward forward = [&] { return op.forward(a, b); };
    const Tensor dy = random(forward().shape());
    EXPECT_TRUE(is_gradient(op.backward(a, b, dy).a, a, forward, dy));
    EXPECT_TRUE(is_gradient(op.backward(a, b, dy).b, b, forward, dy));
  }
}

TEST_P(BackwardOps, Reductions) {
  const Tensor x = spaced({2, 3, 4});
  const Tensor dy = random({2, 4});
  EXPECT_TRUE(is_gradient(
      max_backward(x.shape(), 1, argmax(x, 1), dy), x, [&] { return max(x, 1); }, dy));
  EXPECT_TRUE(is_gradient(
      broadcast_to(dy.unsqueeze(1), x.shape(), 1.0F / 3), x, [&] { return mean(x, 1); }, dy));

  const Clouds features(x.reshape({6, 4}), {0, 1, 6});
  const auto pooled = [&] {
    CloudMaxima maxima = CloudMaxima::start(2, 4, device());
    raise_to_cloud_argmax(maxima, features);
    return maxima;
  };
  EXPECT_TRUE(is_gradient(
      cloud_max_backward(pooled().rows, dy, 6), x, [&] { return pooled().values; }, dy));
}

TEST_P(BackwardOps, Transforms) {
  const Clouds clouds = random_clouds({1, 4}, 4, 1).to(device());
  const Tensor transforms = random({2, 3, 3});
  const Tensor dy = random({5, 4});
  const Forward forward = [&] { return transform_points(clouds, transforms); };
  EXPECT_TRUE(is_gradient(transform_backward_points(clouds.with_points(dy), transforms),
                          clouds.points(), forward, dy));
  EXPECT_TRUE(is_gradient(transform_backward_transforms(clouds, dy, 3), transforms, forward, dy));
}

TEST_P(BackwardOps, Losses) {
  const Tensor x = random({2, 3, 3});
  const Tensor rows = x.reshape({6, 3});
  const Tensor target = random(x.shape());
  const IndexTensor labels = IndexTensor::from_vector({0, 2, 1, 1, 0, 2}, {6}, device());
  const std::function<Loss()> losses[] = {
      [&] { return nll_loss(rows, labels, 0.1F); }, [&] { return cross_entropy(rows, labels); },
      [&] { return cross_entropy(rows, labels, 0.2F); }, [&] { return squared_error(x, target); },
      [&] { return orthogonality_loss(x, 0.5F); }};
  for (const auto& loss : losses) {
    EXPECT_TRUE(is_gradient(
        loss().gradient, x, [&] { return loss().value; }, ones({1}, device())));
  }
}

TEST_P(BackwardOps, LossValues) {
  const auto value = [](const Loss& loss) { return loss.value.to_vector()[0]; };
  const Tensor logp = tensor({-1, -3, -2, -4}, {2, 2});
  const IndexTensor labels = IndexTensor::from_vector({0, 1}, {2}, device());
  EXPECT_FLOAT_EQ(value(nll_loss(logp, labels)), 2.5F);
  EXPECT_FLOAT_EQ(value(cross_entropy(zeros({2, 2}, device()), labels, 0.3F)), std::log(2.0F));
  EXPECT_FLOAT_EQ(value(squared_error(logp, zeros({2, 2}, device()))), 7.5F);
  EXPECT_TRUE(std::isnan(value(nll_loss(logp, IndexTensor::from_vector({0, 2}, {2}, device())))));
}

TEST_P(BackwardOps, TheRegulariserAtMultiplesOfTheIdentity) {
  for (const float factor : {1.0F, -1.0F, 2.0F}) {
    const Tensor transforms = identity({3, 64, 64}, device());
    scale_(transforms, factor);
    const Loss loss = orthogonality_loss(transforms);
    EXPECT_FLOAT_EQ(loss.value.to_vector()[0], factor == 2 ? 24 : 0);
    EXPECT_FLOAT_EQ(sum(loss.gradient).to_vector()[0], factor == 2 ? 32 : 0);
  }
}

ON_EVERY_DEVICE(BackwardOps);

}  // namespace
}  // namespace onecu
