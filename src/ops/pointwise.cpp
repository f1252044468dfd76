#include "ops/pointwise.h"

#include "ops/map.h"

namespace onecu {
namespace {

struct PointwiseGradient {
  Pointwise function;
  const float *x, *dy;
  float* dx;

  // A gradient of zero stays zero beside an infinite slope. So the norm of a zero vector, which is
  // clamped after its square root, spoils nothing.
  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    dx[i] = dy[i] == 0 ? 0.0F : dy[i] * function.slope(x[i]);
  }
};

}  // namespace

Tensor pointwise(const Tensor& x, const Pointwise& function) { return mapped(x, function); }

Tensor pointwise_backward(const Tensor& x, const Pointwise& function, const Tensor& dy) {
  require_gradient_of("pointwise", x, dy);
  Tensor dx(x.shape(), x.device());
  for_each(x.device(), x.elements(), PointwiseGradient{function, x.data(), dy.data(), dx.data()});
  return dx;
}

}  // namespace onecu
