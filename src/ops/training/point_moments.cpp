#include "ops/training/point_moments.h"

#include "backends/cuda/point_mlp/training/point_products_wmma.h"
#include "backends/for_each.h"
#include "ops/linear.h"
#include "ops/points/transform_backward.h"
#include "ops/sum.h"
#include "ops/unary.h"

namespace onecu {
namespace {

struct CentreElement {
  const float *x, *centre;
  float* y;
  int64_t width;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    y[row * width + column] = x[row * width + column] - centre[column];
  }
};

Moments exact_moments(const Tensor& a, const Tensor& a_mean, const Tensor& centred_b) {
  Moments moments{a_mean, Tensor({a.size(1), centred_b.size(1)}, a.device())};
  linear_backward_weight(centred_b, a, moments.covariance);
  scale_(moments.covariance, 1 / static_cast<float>(a.size(0)));
  return moments;
}

void sum_in_half(const PointMatrix& a, const PointMatrix& b, int64_t groups, const float* b_mean,
                 const Moments& result) {
  const cuda::PointProductsArgs args{a.batch.segments(),       a.half_rows(), b.half_rows(),
                                     static_cast<int>(groups), b_mean,        result.mean.data(),
                                     result.covariance.data(), nullptr};
  static_cast<void>(args);  // In a build without CUDA.
  ONECU_CUDA_ONLY(cuda::point_products_wmma(args));
}

Moments half_moments(const PointMatrix& a, const PointMatrix& b, const float* b_mean) {
  Moments moments{Tensor({a.width}, a.device()), Tensor({a.width, b.width}, a.device())};
  sum_in_half(a, b, 1, b_mean, moments);
  return moments;
}

}  // namespace

Tensor centred(const Tensor& x, const Tensor& centre) {
  require_same_device("centred", x, centre);
  require(x.rank() == 2 && centre.shape() == Shape{x.size(1)}, "centred: cannot take ",
          centre.shape(), " from ", x.shape());
  Tensor y(x.shape(), x.device());
  for_each_cell(x.device(), x.size(0), x.size(1),
                CentreElement{x.data(), centre.data(), y.data(), x.size(1)});
  return y;
}

Moments point_moments(const PointMatrix& x) {
  if (x.moments.mean.defined()) return x.moments;
  if (x.is_half()) return half_moments(x, x, nullptr);
  const Tensor centre = mean(x.exact, 0);
  const Tensor around_centre = centred(x.exact, centre);
  return exact_moments(around_centre, centre, around_centre);
}

Moments point_moments(const PointMatrix& a, const PointMatrix& b, const Tensor& b_mean) {
  if (a.is_half()) return half_moments(a, b, b_mean.data());
  return exact_moments(a.exact, mean(a.exact, 0), centred(b.exact, b_mean));
}

Tensor cloud_products(const PointMatrix& a, const PointMatrix& b) {
  if (!a.is_half())
    return transform_backward_transforms(a.batch.with_points(a.exact), b.exact, a.width);
  Tensor products({a.batch.count(), a.width, b.width}, a.device());
  sum_in_half(a, b, a.batch.count(), nullptr, {{}, products});
  return products;
}

}  // namespace onecu
