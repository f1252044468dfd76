#include "ops/prelu.h"

#include "backends/for_each.h"
#include "ops/sum.h"

namespace onecu {
namespace {

struct PreluElement {
  const float *x, *slopes;
  float* y;
  int64_t channels;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    y[i] = x[i] > 0 ? x[i] : slopes[i % channels] * x[i];
  }
};

struct PreluBackwardElement {
  const float *x, *slopes, *dy;
  float *dx, *slope_terms;
  int64_t channels;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    dx[i] = x[i] > 0 ? dy[i] : slopes[i % channels] * dy[i];
    slope_terms[i] = x[i] > 0 ? 0 : x[i] * dy[i];
  }
};

void require_slopes_for(const Tensor& x, const Tensor& slopes) {
  require_same_device("prelu", x, slopes);
  require(slopes.elements() == 1 || (x.rank() == 2 && x.size(1) == slopes.elements()),
          "prelu: input ", x.shape(), " does not have ", slopes.elements(), " channels");
}

}  // namespace

Tensor prelu(const Tensor& x, const Tensor& slopes) {
  require_slopes_for(x, slopes);
  Tensor y(x.shape(), x.device());
  for_each(x.device(), x.elements(),
           PreluElement{x.data(), slopes.data(), y.data(), slopes.elements()});
  return y;
}

Tensor prelu_backward(const Tensor& x, const Tensor& slopes, const Tensor& dy,
                      const Tensor& slope_gradient) {
  require_slopes_for(x, slopes);
  require_gradient_of("prelu", x, dy);
  Tensor dx(x.shape(), x.device());
  const Tensor terms(x.shape(), x.device());
  for_each(x.device(), x.elements(),
           PreluBackwardElement{x.data(), slopes.data(), dy.data(), dx.data(), terms.data(),
                                slopes.elements()});
  sum_into(slope_gradient, terms.reshape({x.elements() / slopes.elements(), slopes.elements()}), 0);
  return dx;
}

}  // namespace onecu
