#include "ops/point_moments.h"

#include "backends/cuda/point_products_wmma.h"
#include "backends/for_each.h"
#include "backends/reduce.h"
#include "ops/linear.h"
#include "ops/sum.h"
#include "ops/transform_backward.h"
#include "ops/unary.h"

namespace onecu {
namespace {

struct CentreElement {
  const float *x, *centre;
  float* y;
  uint32_t width;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    y[i] = x[i] - centre[static_cast<uint32_t>(i) % width];
  }
};

Moments exact_moments(const Tensor& a, const Tensor& a_mean, const Tensor& centred_b) {
  Moments moments{a_mean, Tensor({a.size(1), centred_b.size(1)}, a.device())};
  linear_backward_weight(centred_b, a, moments.covariance);
  scale_(moments.covariance, 1 / static_cast<float>(a.size(0)));
  return moments;
}

// Adds up the parts of point_products_wmma, and centres them, in float64. The three sums are those
// of a b, of a and, where b is a, of b.
struct JoinParts : Summing<3> {
  JoinParts(const cuda::PointProductsArgs& args, const float* known_mean, const Moments& moments)
      : Summing<3>{args.parts},
        parts(args),
        b_mean(known_mean),
        mean(moments.mean.data()),
        result(moments.covariance.data()) {}

  cuda::PointProductsArgs parts;
  const float* b_mean;
  float* mean;  // Null for plain sums of products.
  float* result;

  // Of a's true column `i`, and b's stored column `j`.
  ONECU_HOST_DEVICE float entry(const float* matrix, int i, int j) const {
    const float* place = matrix + i * parts.row_floats() + j;
    return parts.a.split ? *place + place[cuda::kMaxSplitWidth * parts.row_floats()] : *place;
  }

  ONECU_HOST_DEVICE State load(int64_t group, int64_t part, int64_t element) const {
    const float* matrix = parts.matrix(group, part);
    const int i = static_cast<int>(element) / parts.b.width;
    const int j = static_cast<int>(element) % parts.b.width;
    const float rest = parts.b.split ? entry(matrix, i, j + cuda::kMaxSplitWidth) : 0.0F;
    const bool sums_b = mean != nullptr && b_mean == nullptr;
    return {{entry(matrix, i, j) + rest, entry(matrix, i, parts.b.stride),
             sums_b ? entry(matrix, j, parts.b.stride) : 0.0F}};
  }

  ONECU_HOST_DEVICE void store(int64_t group, int64_t element, State total) const {
    const double product = total.sums[0] / parts.a.scaled_by() / parts.b.scaled_by();
    float& out = result[group * parts.a.width * parts.b.width + element];
    if (mean == nullptr) {
      out = static_cast<float>(product);
      return;
    }
    const double share = 1 / static_cast<double>(parts.segments.rows);
    const int j = static_cast<int>(element) % parts.b.width;
    const double a_mean = total.sums[1] * share / parts.a.scaled_by();
    const double centre = b_mean != nullptr ? b_mean[j] : total.sums[2] * share;
    out = static_cast<float>(product * share - a_mean * centre);
    if (j == 0) mean[static_cast<int>(element) / parts.b.width] = static_cast<float>(a_mean);
  }
};

void sum_in_half(const PointMatrix& a, const PointMatrix& b, int64_t groups, const float* b_mean,
                 const Moments& result) {
  cuda::PointProductsArgs args{
      a.batch.segments(), a.half_rows(), b.half_rows(), static_cast<int>(groups), 0, nullptr};
  ONECU_CUDA_ONLY(args.parts = cuda::point_product_parts(a.rows(), args.groups));
  const Tensor partial({groups, args.parts, args.a.stride, args.row_floats()}, a.device());
  args.partial = partial.data();
  ONECU_CUDA_ONLY(cuda::point_products_wmma(args));
  // A wide result has threads enough with few of them on each sum.
  const int64_t elements = a.width * b.width;
  reduce(a.device(), groups, elements, JoinParts(args, b_mean, result),
         std::min<int64_t>(args.parts, 131072 / (groups * elements)));
}

Moments half_moments(const PointMatrix& a, const PointMatrix& b, const float* b_mean) {
  Moments moments{Tensor({a.width}, a.device()), Tensor({a.width, b.width}, a.device())};
  sum_in_half(a, b, 1, b_mean, moments);
  return moments;
}

}  // namespace

Tensor centred(const Tensor& x, const Tensor& centre) {
  require_same_device("centred", x, centre);
  require(x.rank() == 2 && centre.shape() == Shape{x.size(1)} && x.elements() <= UINT32_MAX,
          "centred: cannot take ", centre.shape(), " from ", x.shape());
  Tensor y(x.shape(), x.device());
  for_each(x.device(), x.elements(),
           CentreElement{x.data(), centre.data(), y.data(), static_cast<uint32_t>(x.size(1))});
  return y;
}

Moments point_moments(const PointMatrix& x) {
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
