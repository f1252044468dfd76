#include "ops/softmax.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct SoftmaxGradientRow {
  const float *y, *dy;
  float* dx;
  int64_t width;
  SoftmaxOutput kind;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const bool logarithm = kind == SoftmaxOutput::kLog;
    const int64_t end = (row + 1) * width;
    float total = 0;
    for (int64_t i = row * width; i < end; ++i) total += logarithm ? dy[i] : dy[i] * y[i];
    for (int64_t i = row * width; i < end; ++i) {
      dx[i] = logarithm ? dy[i] - expf(y[i]) * total : y[i] * (dy[i] - total);
    }
  }
};

}  // namespace

Tensor softmax(const Tensor& x, SoftmaxOutput output) {
  Tensor y(x.shape(), x.device());
  for_each(x.device(), x.shape().removed(-1).elements(),
           SoftmaxRow{x.data(), y.data(), x.size(-1), output});
  return y;
}

Tensor softmax_backward(const Tensor& y, const Tensor& dy, SoftmaxOutput output) {
  require_gradient_of("softmax", y, dy);
  Tensor dx(y.shape(), y.device());
  for_each(y.device(), y.shape().removed(-1).elements(),
           SoftmaxGradientRow{y.data(), dy.data(), dx.data(), y.size(-1), output});
  return dx;
}

}  // namespace onecu
