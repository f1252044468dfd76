#include "ops/linear.h"

#include "ops/gemm.h"

namespace onecu {

Tensor linear(const Tensor& x, const Affine& affine, Activation activation) {
  affine.require_input("linear", x.size(-1), x.device());
  const int64_t in = affine.in();
  const int64_t out = affine.out();
  Tensor y(x.shape().resized(-1, out), x.device());
  gemm(x.device(), {1,
                    x.shape().product(0, x.rank() - 1),
                    out,
                    in,
                    {x.data(), in, 1, 0},
                    {affine.weight.data(), 1, in, 0},
                    {y.data(), out, 1, 0},
                    affine.bias.data(),
                    activation});
  return y;
}

Tensor conv1d(const Tensor& x, const Affine& affine) {
  require(x.rank() == 3, "conv1d: input must be [batch, channels, points], not ", x.shape());
  affine.require_input("conv1d", x.size(1), x.device());
  const int64_t in = affine.in();
  const int64_t out = affine.out();
  const int64_t points = x.size(2);
  Tensor y(x.shape().resized(1, out), x.device());
  gemm(x.device(), {x.size(0),
                    points,
                    out,
                    in,
                    {x.data(), 1, points, in * points},
                    {affine.weight.data(), 1, in, 0},
                    {y.data(), 1, points, out * points},
                    affine.bias.data(),
                    Activation::kNone});
  return y;
}

}  // namespace onecu
