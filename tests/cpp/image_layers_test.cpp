#include <random>

#include "layers/conv2d.h"
#include "layers/max_pool2d.h"
#include "ops/relu.h"
#include "support.h"
#include "training/fresh_weights.h"

namespace onecu {
namespace {

using ImageLayers = DeviceTest;
ON_EVERY_DEVICE(ImageLayers);

struct ConvCase {
  Shape images, filters;
  Sliding sliding;
};

// Calls visit(input, weight, output) with the offsets of each multiplication.
template <class Visit>
void for_each_product(const ConvCase& c, const Shape& result, const Visit& visit) {
  const int64_t taps = c.filters.product(1, 4);
  for (int64_t o = 0; o < result.elements(); ++o) {
    const int64_t image = o / result.product(1, 4), filter = o / result.product(2, 4) % result[1];
    const int64_t top = o / result[3] % result[2] * c.sliding.stride.height;
    const int64_t left = o % result[3] * c.sliding.stride.width;
    const int64_t height = c.images[2], width = c.images[3];
    const int64_t rows = c.filters[2], columns = c.filters[3], channels = c.images[1];
    for (int64_t channel = 0, tap = 0; channel < channels; ++channel) {
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t s = 0; s < columns; ++s, ++tap) {
          const int64_t y = top + r - c.sliding.padding.height;
          const int64_t x = left + s - c.sliding.padding.width;
          if (y < 0 || y >= height || x < 0 || x >= width) continue;
          visit(((image * channels + channel) * height + y) * width + x, filter * taps + tap, o);
        }
      }
    }
  }
}

// The named ones reach every tile of the GPU's kernel on a card of 132 SMs.
std::vector<ConvCase> conv_cases() {
  std::vector<ConvCase> cases = {
      {{1, 1, 1, 1}, {1, 1, 1, 1}, {}},
      {{3, 3, 29, 31}, {65, 3, 3, 3}, {{2, 2}, {0, 0}}},
      {{2, 3, 41, 41}, {48, 3, 9, 9}, {{4, 4}, {0, 0}}},
      {{2, 2, 5, 4}, {3, 2, 1, 2}, {{2000000000, 3}, {3, 2}}},
      {{128, 33, 7, 7}, {127, 33, 1, 1}, {}},
      {{33, 5, 16, 31}, {125, 5, 3, 3}, {{1, 1}, {1, 1}}},
      {{33, 4, 16, 31}, {61, 4, 3, 3}, {{1, 1}, {1, 1}}},
      {{33, 4, 32, 16}, {128, 4, 3, 3}, {{1, 1}, {1, 1}}},
      {{2, 130, 6, 5}, {129, 130, 3, 3}, {{1, 1}, {1, 1}}},
  };
  std::mt19937 dice(7);
  const auto roll = [&](int64_t least, int64_t most) -> int64_t {
    return least + dice() % (most - least + 1);
  };
  while (cases.size() < 60) {
    const Shape images{roll(1, 3), roll(1, 9), roll(1, 14), roll(1, 14)};
    const Sliding sliding{{roll(1, 4), roll(1, 4)}, {roll(0, 3), roll(0, 3)}};
    cases.push_back({images,
                     {roll(1, 20), images[1], roll(1, images[2] + 2 * sliding.padding.height),
                      roll(1, images[3] + 2 * sliding.padding.width)},
                     sliding});
  }
  return cases;
}

TEST_P(ImageLayers, ConvolutionMatchesItsDefinitionInAllDirections) {
  for (const ConvCase& c : conv_cases()) {
    SCOPED_TRACE(concat(c.images, c.filters, c.sliding.stride, ", ", c.sliding.padding));
    const Shape shape = conv2d_shape(c.images, c.filters, c.sliding);
    const Tensor x = random(c.images), weight = random(c.filters), dy = random(shape);
    const Tensor bias = random({shape[1]});
    const std::vector<float> xs = x.to_vector(), ws = weight.to_vector(), dys = dy.to_vector();
    std::vector<double> y(dys.size()), dx(xs.size()), dw(ws.size()), db(shape[1]);
    for_each_product(c, shape, [&](int64_t i, int64_t w, int64_t o) {
      y[o] += double{xs[i]} * ws[w];
      dx[i] += double{dys[o]} * ws[w];
      dw[w] += double{dys[o]} * xs[i];
    });
    EXPECT_TRUE(close_to(conv2d(x, weight, {}, c.sliding), y, 2e-6));

    const std::vector<float> biases = bias.to_vector();
    for (size_t o = 0; o < y.size(); ++o) {
      const size_t filter = o / shape.product(2, 4) % shape[1];
      y[o] = std::max(y[o] + biases[filter], 0.0);
      db[filter] += dys[o];
    }
    EXPECT_TRUE(close_to(conv2d(x, weight, bias, c.sliding, Activation::kRelu), y, 2e-6));
    EXPECT_TRUE(close_to(conv2d_backward_input(c.images, weight, dy, c.sliding), dx, 2e-6));
    conv2d_backward_weight(x, dy, c.sliding, weight);
    EXPECT_TRUE(close_to(weight, dw, 2e-6));
    conv2d_backward_bias(dy, bias);
    EXPECT_TRUE(close_to(bias, db, 2e-6));
  }
}

TEST_P(ImageLayers, ConvolutionKeepsANanToItsWindows) {
  std::vector<float> values(40, 1);
  values[0] = NAN;
  for (const int64_t channels : {1, 4}) {
    values.resize(channels * 30, 1);
    const std::vector<float> y = conv2d(tensor(values, {1, channels, 5, 6}),
                                        random({1, channels, 3, 3}), {}, {{1, 1}, {1, 1}})
                                     .to_vector();
    EXPECT_EQ(std::count_if(y.begin(), y.end(), is_nan), 4);
  }
}

TEST_P(ImageLayers, FusedLayerEqualsItsThreeSteps) {
  FreshWeights weights(RandomKey(1));
  weights.add_linear("conv", 5 * 3 * 2, 7);
  weights.add_batch_norm("bn", 7);
  BatchNorm2d norm(weights, "bn", device());
  norm.parameters.weight = random({7});
  norm.parameters.bias = random({7});
  norm.forward_training(random({2, 7, 3, 3}));
  const Tensor x = random({2, 5, 9, 8});
  for (int round = 0; round < 2; ++round, weights.tensors.erase("conv.bias")) {
    const Conv2d conv(weights, "conv", device(), {7, 5, 3, 2}, {{2, 1}, {1, 0}});
    EXPECT_TRUE(close_to(conv.fused_with(norm).forward(x, Activation::kRelu),
                         relu(norm.forward(conv.forward(x))).to_vector(), 2e-6));
  }
}

TEST_P(ImageLayers, BatchNormOfPlanesEqualsThePlainOne) {
  for (const Shape& shape : {Shape{2, 1, 1, 1}, Shape{3, 17, 5, 4}, Shape{7, 3, 55, 55}}) {
    for (const Activation then : {Activation::kNone, Activation::kRelu}) {
      const Tensor x = random(shape), dy = random(shape);
      const Tensor weight = random({shape[1]}), bias = random({shape[1]});
      const auto fresh = [&] { return ones({shape[1]}, device()); };
      const BatchNormParameters norm{weight, bias, fresh(), fresh(), 0.1F};
      const BatchNormParameters plain_norm{weight, bias, fresh(), fresh(), 0.1F};
      const BatchNormGradients ours{fresh(), fresh()}, plain{fresh(), fresh()};
      const NormalizedBatch batch = batch_norm2d_training(x, norm, then);
      const NormalizedBatch expected = batch_norm_training(x, plain_norm, then);
      EXPECT_TRUE(close_to(batch.y, expected.y.to_vector(), 1e-6));
      EXPECT_TRUE(close_to(norm.running_mean, plain_norm.running_mean.to_vector(), 1e-6));
      EXPECT_TRUE(close_to(norm.running_var, plain_norm.running_var.to_vector(), 1e-6));
      EXPECT_TRUE(close_to(batch_norm2d_backward(batch, dy, norm, ours),
                           batch_norm_backward(expected, dy, norm, plain).to_vector(), 1e-5));
      EXPECT_TRUE(close_to(ours.weight, plain.weight.to_vector(), 1e-6));
      EXPECT_TRUE(close_to(ours.bias, plain.bias.to_vector(), 1e-6));
    }
  }
}

TEST_P(ImageLayers, PoolingClipsWindowsAndGivesATieToTheFirst) {
  const Tensor x =
      tensor({-1, -2, -3, -4, -5, -9, -1, -1, -8, -6, -7, -7, -7, -7, -2}, {1, 1, 3, 5});
  EXPECT_EQ(MaxPool2d(2, 2).forward(x).y.to_vector(), (std::vector<float>{-1, -1}));
  const MaxPool2d ceil(2, 2, Rounding::kCeil);
  const PooledImages pooled = ceil.forward(x);
  EXPECT_EQ(pooled.y.to_vector(), (std::vector<float>{-1, -1, -5, -7, -7, -2}));
  EXPECT_EQ(ceil.backward(pooled, tensor({1, 2, 3, 4, 5, 6}, {1, 1, 2, 3})).to_vector(),
            (std::vector<float>{1, 0, 0, 0, 3, 0, 0, 2, 0, 0, 4, 0, 5, 0, 6}));
}

TEST_P(ImageLayers, PoolingAddsTheGradientsOfOverlappingWindows) {
  const MaxPool2d pool({{1, 3}, {{1, 1}, {0, 1}}});
  const PooledImages pooled = pool.forward(tensor({-INFINITY, -INFINITY, 2, NAN, 1}, {1, 1, 1, 5}));
  EXPECT_EQ(pool.backward(pooled, tensor({1, 2, 4, 8, 16}, {1, 1, 1, 5})).to_vector(),
            (std::vector<float>{1, 0, 2, 28, 0}));
}

TEST(ImageShapes, RefuseWhatCannotBeComputed) {
  const auto conv = [](const Shape& images, const Shape& filters, const Sliding& sliding = {}) {
    return [=] { conv2d_shape(images, filters, sliding); };
  };
  EXPECT_TRUE(fails_with("has 3 channels, weight expects 2", conv({1, 3, 4, 4}, {1, 2, 1, 1})));
  EXPECT_TRUE(fails_with("does not fit in an image of 4 x 4", conv({1, 1, 4, 4}, {1, 1, 1, 5})));
  EXPECT_TRUE(fails_with("stride cannot be 0 x 1", conv({1, 1, 4, 4}, {1, 1, 1, 1}, {{0, 1}})));
  EXPECT_TRUE(fails_with("more than", conv({1 << 20, 1, 4, 4}, {1 << 20, 1, 1, 1})));
  EXPECT_TRUE(fails_with("does not fit", [] { max_pool2d_shape({1, 1, 2, 2}, {{3, 3}, {}}); }));
  EXPECT_EQ(max_pool2d_shape({1, 1, 2, 4}, {{3, 1}, {{2, 2}}, Rounding::kCeil}),
            (Shape{1, 1, 1, 2}));
}

}  // namespace
}  // namespace onecu
