#include "ops/linear.h"

#include <algorithm>

#include "ops/gemm.h"
#include "ops/sum.h"

namespace onecu {
namespace {

Tensor linear_result(const Tensor& x, const Affine& affine) {
  affine.require_input("linear", x.size(-1), x.device());
  return {x.shape().resized(-1, affine.out()), x.device()};
}

GemmArgs linear_product(const Tensor& x, const Affine& affine, Activation activation,
                        const Tensor& y) {
  const int64_t in = affine.in();
  const int64_t out = affine.out();
  return {1,
          x.shape().product(0, x.rank() - 1),
          out,
          in,
          {x.data(), in, 1, 0},
          {affine.weight.data(), 1, in, 0},
          {y.data(), out, 1, 0},
          affine.bias.data(),
          activation};
}

}  // namespace

Tensor linear(const Tensor& x, const Affine& affine, Activation activation) {
  Tensor y = linear_result(x, affine);
  gemm(x.device(), linear_product(x, affine, activation, y));
  return y;
}

Tensor linear(const Tensor& x, const Affine& affine, Activation activation, SumOrder order) {
  Tensor y = linear_result(x, affine);
  gemm(x.device(), linear_product(x, affine, activation, y), order);
  return y;
}

Tensor linear_backward_input(const Tensor& dy, const Tensor& weight) {
  require_same_device("linear", dy, weight);
  const int64_t out = weight.size(0);
  const int64_t in = weight.size(1);
  require(dy.size(-1) == out, "linear: gradient ", dy.shape(), " does not suit weight ",
          weight.shape());
  Tensor dx(dy.shape().resized(-1, in), dy.device());
  gemm(dy.device(),
       {1,
        dy.elements() / out,
        in,
        out,
        {dy.data(), out, 1, 0},
        {weight.data(), in, 1, 0},
        {dx.data(), in, 1, 0},
        nullptr,
        Activation::kNone},
       SumOrder::kFastest);
  return dx;
}

void linear_backward_weight(const Tensor& x, const Tensor& dy, const Tensor& gradient) {
  require_same_device("linear", x, dy);
  require_same_device("linear", x, gradient);
  const int64_t in = x.size(-1);
  const int64_t out = dy.size(-1);
  require(x.shape().resized(-1, out) == dy.shape() && gradient.shape() == Shape{out, in},
          "linear: ", x.shape(), " and ", dy.shape(), " do not give a gradient ", gradient.shape());
  const int64_t rows = x.elements() / in;
  const auto multiply = [&](int64_t first_row, int64_t runs, int64_t run_rows, const Tensor& to) {
    gemm(x.device(),
         {runs,
          out,
          in,
          run_rows,
          {dy.data() + first_row * out, 1, out, run_rows * out},
          {x.data() + first_row * in, in, 1, run_rows * in},
          {to.data(), in, 1, out * in},
          nullptr,
          Activation::kNone},
         SumOrder::kFastest);
  };
  // One long fp32 sum would lose accuracy and leave most of the device idle, so many rows are cut
  // into runs, whose results are added in float64.
  constexpr int64_t kShortestRun = 1024;
  constexpr int64_t kMostRuns = 64;
  const int64_t run_rows = std::max(kShortestRun, ceil_div(rows, kMostRuns));
  if (rows <= run_rows) return multiply(0, 1, rows, gradient);
  const int64_t whole = rows / run_rows;
  const Tensor parts({ceil_div(rows, run_rows), out, in}, x.device());
  multiply(0, whole, run_rows, parts);
  multiply(whole * run_rows, parts.size(0) - whole, rows % run_rows,
           parts.slice(whole, parts.size(0) - whole));
  sum_into(gradient, parts, 0);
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
