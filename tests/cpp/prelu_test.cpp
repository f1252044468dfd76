#include "ops/prelu.h"

#include "ops/binary.h"
#include "ops/sum.h"
#include "support.h"

namespace onecu {
namespace {

using PreluOp = DeviceTest;
ON_EVERY_DEVICE(PreluOp);

TEST_P(PreluOp, HasTheGradientsOfFiniteDifferences) {
  const Tensor x = tensor({1, -2, -3, 4, -5, -6}, {3, 2});
  const Tensor slopes = tensor({0.5F, -1}, {2});
  EXPECT_EQ(prelu(x, slopes).to_vector(), (std::vector<float>{1, 2, -1.5F, 4, -2.5F, 6}));

  const Tensor dy = random(x.shape());
  const auto differences = [&](const Tensor& input) {
    const std::vector<float> values = input.to_vector();
    const auto loss_with = [&](size_t i, float nudge) {
      std::vector<float> nudged = values;
      nudged[i] += nudge;
      input.copy_from(tensor(nudged, input.shape()));
      return sum(mul(prelu(x, slopes), dy)).to_vector()[0];
    };
    std::vector<float> result(values.size());
    for (size_t i = 0; i < values.size(); ++i) result[i] = loss_with(i, 0.5F) - loss_with(i, -0.5F);
    input.copy_from(tensor(values, input.shape()));
    return result;
  };
  const Tensor slope_gradient(slopes.shape(), device());
  const Tensor dx = prelu_backward(x, slopes, dy, slope_gradient);
  EXPECT_TRUE(close_to(dx, differences(x), 1e-5));
  EXPECT_TRUE(close_to(slope_gradient, differences(slopes), 1e-5));
}

}  // namespace
}  // namespace onecu
