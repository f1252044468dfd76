#include "ops/conv2d_half.h"

#include "ops/unary.h"
#include "support.h"

namespace onecu {
namespace {

struct HalfEngine {
  const char* name;
  Device device;
  HalfConvKernel kernel;

  friend std::ostream& operator<<(std::ostream& out, const HalfEngine& e) { return out << e.name; }
};

struct HalfCase {
  Shape input, weight;
  Sliding sliding;
};

class HalfConvTest : public testing::TestWithParam<HalfEngine> {
 protected:
  void SetUp() override {
    const std::vector<HalfConvKernel> kernels = available_half_conv_kernels(device());
    if (std::count(kernels.begin(), kernels.end(), kernel()) == 0) {
      GTEST_SKIP() << "this machine and build have no " << GetParam() << " kernel";
    }
  }
  static Device device() { return GetParam().device; }
  static HalfConvKernel kernel() { return GetParam().kernel; }

  // fp16 holds these exactly, so the only error is that of the fp32 sums.
  Tensor exact(const Shape& shape) {
    std::vector<float> values = uniform(shape, 1, RandomKey(++seed_), Device::kCpu).to_vector();
    for (float& value : values) value = std::round(value * 512) / 512;
    return Tensor::from_vector(values, shape, device());
  }

  HalfConvEpilogue random_ending(int64_t filters) {
    const Shape each{filters};
    return {
        exact(each), {exact(each), exact(each), exact(each), exp(exact(each))}, Activation::kRelu};
  }

  void expect_right(const HalfCase& row);

 private:
  uint64_t seed_ = 0;
};

// Element `index` of the result, in float64.
double window_sum(const HalfCase& row, const std::vector<float>& x, const std::vector<float>& w,
                  const Shape& out, int64_t index) {
  const Shape &in = row.input, &filter = row.weight;
  const int64_t top =
      index / out[3] % out[2] * row.sliding.stride.height - row.sliding.padding.height;
  const int64_t left = index % out[3] * row.sliding.stride.width - row.sliding.padding.width;
  const int64_t plane = index / out.product(2, 4), image = plane / out[1];
  const int64_t height = in[2], width = in[3], rows = filter[2], columns = filter[3];
  const float* tap = &w[plane % out[1] * filter.product(1, 4)];
  double sum = 0;
  for (int64_t c = image * in[1], end = c + in[1]; c < end; ++c) {
    for (int64_t y = top; y < top + rows; ++y) {
      for (int64_t column = left; column < left + columns; ++column, ++tap) {
        if (y < 0 || y >= height || column < 0 || column >= width) continue;
        sum += double{*tap} * x[(c * height + y) * width + column];
      }
    }
  }
  return sum;
}

void HalfConvTest::expect_right(const HalfCase& row) {
  SCOPED_TRACE(concat(row.input, " * ", row.weight));
  const Tensor x = exact(row.input), w = exact(row.weight);
  const Tensor bare = conv2d_half(x, w, row.sliding, {}, kernel());
  const std::vector<float> xs = x.to_vector(), ws = w.to_vector();
  std::vector<double> expected(bare.elements());
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = window_sum(row, xs, ws, bare.shape(), i);
  EXPECT_TRUE(close_to(bare, expected, 1e-5));

  const HalfConvEpilogue ending = random_ending(w.size(0));
  const auto bias = ending.bias.to_vector(), scale = ending.norm.weight.to_vector(),
             shift = ending.norm.bias.to_vector(), mean = ending.norm.running_mean.to_vector(),
             variance = ending.norm.running_var.to_vector();
  for (size_t i = 0; i < expected.size(); ++i) {
    const size_t c = i / bare.shape().product(2, 4) % bias.size();
    const double normal = (expected[i] + bias[c] - mean[c]) / std::sqrt(variance[c] + 1e-5);
    expected[i] = std::max(0.0, normal * scale[c] + shift[c]);
  }
  const HalfConv2d conv(w, row.sliding, ending, HalfLayout::kPixels, kernel());
  EXPECT_TRUE(close_to(to_planar(conv.forward(to_half_images(x))), expected, 5e-4));
}

TEST_P(HalfConvTest, MatchesFloat64OnEdgeShapes) {
  const HalfCase cases[] = {
      {{1, 1, 1, 1}, {1, 1, 1, 1}, {}},
      {{2, 3, 37, 41}, {48, 3, 9, 9}, {{4, 4}, {0, 0}}},
      {{3, 4, 9, 11}, {5, 4, 2, 3}, {{1, 2}, {1, 2}}},
      {{1, 48, 5, 13}, {129, 48, 3, 3}, {{1, 1}, {1, 1}}},
      {{9, 65, 6, 6}, {33, 65, 6, 6}, {}},
      {{1, 9, 2, 2}, {7, 9, 5, 1}, {{3, 1}, {4, 3}}},
      // Enough pixels for each larger tile, on a card of 132 SMs.
      {{1, 3, 150, 151}, {41, 3, 2, 3}, {{1, 2}, {0, 0}}},
      {{1, 9, 103, 104}, {120, 9, 1, 1}, {}},
      {{1, 2, 72, 73}, {190, 2, 2, 1}, {{1, 1}, {1, 1}}},
      {{1, 2, 55, 56}, {70, 2, 1, 2}, {}},
  };
  for (const HalfCase& row : cases) expect_right(row);
}

TEST_P(HalfConvTest, MatchesFloat64OnRandomShapes) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    uint64_t draws = 0;
    const auto up_to = [&](int64_t most) -> int64_t {
      return 1 + RandomKey(seed).bits(draws++) % most;
    };
    const Shape weight{up_to(70), up_to(seed % 2 == 0 ? 4 : 40), up_to(5), up_to(5)};
    expect_right({{up_to(3), weight[1], weight[2] + up_to(9) - 1, weight[3] + up_to(9) - 1},
                  weight,
                  {{up_to(3), up_to(4)}, {up_to(3) - 1, up_to(3) - 1}}});
  }
}

TEST_P(HalfConvTest, AnImageGivesTheSameBitsInAnyBatch) {
  const Tensor x = exact({300, 24, 10, 10}), w = exact({8, 24, 3, 3});
  EXPECT_EQ(conv2d_half(x, w, {}, {}, kernel()).slice(299, 1).to_vector(),
            conv2d_half(x.slice(299, 1), w, {}, {}, kernel()).to_vector());
}

TEST_P(HalfConvTest, NanSurvivesReluAndPooling) {
  const HalfConv2d conv(exact({1, 1, 1, 1}), {}, random_ending(1), HalfLayout::kPixels, kernel());
  const Tensor x = Tensor::from_vector({1, -NAN, 2, 3}, {1, 1, 2, 2}, device());
  const HalfImages pooled = relu_max_pool(conv.forward(to_half_images(x)), 2, 2);
  EXPECT_TRUE(std::isnan(to_planar(pooled).to_vector()[0]));
}

TEST_P(HalfConvTest, RefusesShapesThatDoNotFit) {
  const Tensor x = exact({1, 3, 4, 4});
  EXPECT_TRUE(fails_with("3 channels", [&] { conv2d_half(x, exact({2, 5, 1, 1}), {}); }));
  EXPECT_TRUE(fails_with("does not fit", [&] { conv2d_half(x, exact({2, 3, 5, 1}), {}); }));
  EXPECT_TRUE(fails_with("stride", [&] { conv2d_half(x, exact({2, 3, 1, 1}), {{0, 1}, {0, 0}}); }));
}

INSTANTIATE_TEST_SUITE_P(Engines, HalfConvTest,
                         testing::Values(HalfEngine{"cpu", Device::kCpu, HalfConvKernel::kPlain},
                                         HalfEngine{"plain", Device::kCuda, HalfConvKernel::kPlain},
                                         HalfEngine{"wmma", Device::kCuda, HalfConvKernel::kWmma},
                                         HalfEngine{"wgmma", Device::kCuda,
                                                    HalfConvKernel::kWgmma}),
                         [](const auto& row) { return row.param.name; });

class HalfImagesTest : public DeviceTest {};

TEST_P(HalfImagesTest, RoundsToTheNearestHalf) {
  const float tiny = std::ldexp(1.0F, -24);
  const Tensor x = tensor(
      {2049, 2051, -4095, 65519, 65520, tiny / 2, tiny * 1.5F, tiny * 1023.5F, 0}, {1, 9, 1, 1});
  EXPECT_EQ(to_planar(to_half_images(x)).to_vector(),
            (std::vector<float>{2048, 2052, -4096, 65504, INFINITY, 0, 2 * tiny, 1024 * tiny, 0}));
}

TEST_P(HalfImagesTest, BytesAreAddedToAndCut) {
  std::vector<uint8_t> bytes(9 * 3 * 3 * 2);
  std::iota(bytes.begin(), bytes.end(), 0);
  const HalfConvPrologue intake{HalfLayout::kPixels, tensor({0.5F, -20}, {1, 2, 1, 1}), 1};
  const Tensor y =
      to_planar(to_half_images(ByteTensor::from_vector(bytes, {9, 3, 3, 2}, device()), intake));
  ASSERT_EQ(y.shape(), (Shape{9, 2, 1, 1}));
  EXPECT_EQ(y.slice(0, 1).to_vector(), (std::vector<float>{8.5F, -11}));
  EXPECT_EQ(y.slice(8, 1).to_vector(), (std::vector<float>{152.5F, 133}));
}

TEST_P(HalfImagesTest, PoolingStartsAtZeroAndOverhangs) {
  const HalfImages x = to_half_images(tensor({-1, -2, 3, -4, -5, 1}, {1, 1, 2, 3}));
  EXPECT_EQ(to_planar(relu_max_pool(x, 2, 2)).to_vector(), (std::vector<float>{0, 3}));
  EXPECT_EQ(to_planar(relu_max_pool(x, 1, 2)).to_vector(), (std::vector<float>{0, 3, 0, 0}));
}

ON_EVERY_DEVICE(HalfImagesTest);

}  // namespace
}  // namespace onecu
