#include "ops/relu.h"

#include "ops/map.h"

namespace onecu {
namespace {

struct ReluOfElement {
  ONECU_HOST_DEVICE float operator()(float x) const { return relu(x); }
};

struct GateElement {
  const float *y, *dy;
  float* dx;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { dx[i] = y[i] <= 0 ? 0.0F : dy[i]; }
};

}  // namespace

Tensor relu(const Tensor& x) { return mapped(x, ReluOfElement{}); }

void relu_(const Tensor& x) { map_in_place(x, ReluOfElement{}); }

Tensor relu_backward(const Tensor& y, const Tensor& dy) {
  require_gradient_of("relu", y, dy);
  Tensor dx(y.shape(), y.device());
  for_each(y.device(), y.elements(), GateElement{y.data(), dy.data(), dx.data()});
  return dx;
}

}  // namespace onecu
