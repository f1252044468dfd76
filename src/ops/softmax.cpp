#include "ops/softmax.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

// One thread a row: rows are class scores, and short.
struct SoftmaxRow {
  const float* input;
  float* output;
  int64_t width;
  SoftmaxOutput kind;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const float* x = input + row * width;
    float* y = output + row * width;
    float largest = -INFINITY;
    for (int64_t i = 0; i < width; ++i) largest = max_keeping_nan(largest, x[i]);
    float total = 0;
    for (int64_t i = 0; i < width; ++i) total += expf(x[i] - largest);
    const float log_total = logf(total);
    for (int64_t i = 0; i < width; ++i) {
      const float shifted = x[i] - largest;
      y[i] = kind == SoftmaxOutput::kLog ? shifted - log_total : expf(shifted) / total;
    }
  }
};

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
