#include "ops/sum.h"

#include "backends/reduce_in_parts.h"
#include "ops/lines.h"

namespace onecu {
namespace {

// Sums the elements, or with `centres` their squared distances from those.
struct SumReducer {
  using State = double;
  Lines lines;
  const float* centres;
  double divisor;
  float* result;

  ONECU_HOST_DEVICE static int64_t begin(int64_t /*group*/) { return 0; }
  ONECU_HOST_DEVICE int64_t end(int64_t /*group*/) const { return lines.length; }
  ONECU_HOST_DEVICE static State identity() { return 0; }
  ONECU_HOST_DEVICE State load(int64_t group, int64_t row, int64_t column) const {
    const double x = lines.at(group, row, column);
    if (centres == nullptr) return x;
    const double distance = x - centres[group * lines.columns + column];
    return distance * distance;
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return a + b; }
  ONECU_HOST_DEVICE void store(int64_t group, int64_t column, State total) const {
    result[group * lines.columns + column] = static_cast<float>(total / divisor);
  }
};

Tensor divided_sum(Tensor result, const Tensor& x, int dim, const float* centres, int64_t divisor) {
  const Lines lines = Lines::along(x, dim);
  const SumReducer reducer{lines, centres, static_cast<double>(divisor), result.data()};
  if (lines.groups == 1) {
    reduce_in_parts(x.device(), lines.length, lines.columns, reducer);
  } else {
    reduce(x.device(), lines.groups, lines.columns, reducer, lines.length);
  }
  return result;
}

Tensor reduced_like(const Tensor& x, int dim) { return {x.shape().removed(dim), x.device()}; }

}  // namespace

Tensor sum(const Tensor& x, int dim) {
  return divided_sum(reduced_like(x, dim), x, dim, nullptr, 1);
}

void sum_into(const Tensor& result, const Tensor& x, int dim) {
  require_same_device("sum", result, x);
  require(result.shape() == x.shape().removed(dim), "sum: ", x.shape(), " does not reduce to ",
          result.shape());
  divided_sum(result, x, dim, nullptr, 1);
}

Tensor mean(const Tensor& x, int dim) {
  return divided_sum(reduced_like(x, dim), x, dim, nullptr, x.size(dim));
}

Tensor variance(const Tensor& x, int dim) {
  return divided_sum(reduced_like(x, dim), x, dim, mean(x, dim).data(), x.size(dim));
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  Tensor result = x;
  while (result.rank() > shape.rank()) result = sum(result, 0);
  for (int dim = 0; dim < result.rank(); ++dim) {
    if (shape[dim] == 1 && result.size(dim) != 1) result = sum(result, dim).unsqueeze(dim);
  }
  require(result.shape() == shape, "sum_to: ", shape, " does not broadcast to ", x.shape());
  return result;
}

}  // namespace onecu
