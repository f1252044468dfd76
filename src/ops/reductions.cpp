#include "ops/reductions.h"

#include <limits>

#include "backends/reduce.h"

namespace onecu {
namespace {

// A tensor seen as [groups, length, columns], with the reduced dimension in the middle.
struct Lines {
  const float* x;
  int64_t groups, length, columns;

  static Lines along(const Tensor& tensor, int dim) {
    const Shape& shape = tensor.shape();
    const int middle = shape.resolve(dim);
    return {tensor.data(), shape.product(0, middle), shape[middle],
            shape.product(middle + 1, shape.rank())};
  }

  ONECU_HOST_DEVICE float at(int64_t group, int64_t row, int64_t column) const {
    return x[(group * length + row) * columns + column];
  }
};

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

struct ArgmaxReducer {
  struct State {
    float value;
    int32_t index;
  };
  Lines lines;
  float* values;
  int32_t* indices;

  ONECU_HOST_DEVICE static int64_t begin(int64_t /*group*/) { return 0; }
  ONECU_HOST_DEVICE int64_t end(int64_t /*group*/) const { return lines.length; }
  ONECU_HOST_DEVICE static State identity() { return {-INFINITY, INT32_MAX}; }
  ONECU_HOST_DEVICE State load(int64_t group, int64_t row, int64_t column) const {
    return {lines.at(group, row, column), static_cast<int32_t>(row)};
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) {
    if (a.value == b.value || (is_nan(a.value) && is_nan(b.value))) {
      return a.index < b.index ? a : b;
    }
    return a.value > b.value || is_nan(a.value) ? a : b;
  }
  ONECU_HOST_DEVICE void store(int64_t group, int64_t column, State best) const {
    values[group * lines.columns + column] = best.value;
    indices[group * lines.columns + column] = best.index;
  }
};

Tensor divided_sum(const Tensor& x, int dim, const float* centres, int64_t divisor) {
  const Lines lines = Lines::along(x, dim);
  Tensor result(x.shape().removed(dim), x.device());
  reduce(x.device(), lines.groups, lines.columns,
         SumReducer{lines, centres, static_cast<double>(divisor), result.data()});
  return result;
}

}  // namespace

Tensor sum(const Tensor& x, int dim) { return divided_sum(x, dim, nullptr, 1); }

Tensor mean(const Tensor& x, int dim) { return divided_sum(x, dim, nullptr, x.size(dim)); }

Tensor variance(const Tensor& x, int dim) {
  return divided_sum(x, dim, mean(x, dim).data(), x.size(dim));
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

MaxResult max_with_index(const Tensor& x, int dim) {
  const Lines lines = Lines::along(x, dim);
  require(lines.length > 0 && lines.length < std::numeric_limits<int32_t>::max(),
          "max: cannot reduce a dimension of size ", lines.length);
  const Shape shape = x.shape().removed(dim);
  MaxResult result{Tensor(shape, x.device()), IndexTensor(shape, x.device())};
  reduce(x.device(), lines.groups, lines.columns,
         ArgmaxReducer{lines, result.values.data(), result.indices.data()});
  return result;
}

bool has_nan(const Tensor& x) {
  return x.elements() > 0 && is_nan(max(x.flatten(), 0).to_vector()[0]);
}

}  // namespace onecu
