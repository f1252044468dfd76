#include "ops/reductions.h"

#include <limits>

#include "backends/for_each.h"
#include "backends/reduce.h"
#include "ops/argmax_candidate.h"
#include "ops/lines.h"

namespace onecu {
namespace {

struct ArgmaxReducer {
  using State = ArgmaxCandidate;
  Lines lines;
  float* values;
  int32_t* indices;

  ONECU_HOST_DEVICE static int64_t begin(int64_t /*group*/) { return 0; }
  ONECU_HOST_DEVICE int64_t end(int64_t /*group*/) const { return lines.length; }
  ONECU_HOST_DEVICE static State identity() { return ArgmaxCandidate::none(); }
  ONECU_HOST_DEVICE State load(int64_t group, int64_t row, int64_t column) const {
    return {lines.at(group, row, column), static_cast<int32_t>(row)};
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return ArgmaxCandidate::of(a, b); }
  ONECU_HOST_DEVICE void store(int64_t group, int64_t column, State best) const {
    values[group * lines.columns + column] = best.value;
    indices[group * lines.columns + column] = best.index;
  }
};

struct RouteToArgmax {
  const float* dy;
  const int32_t* indices;
  float* dx;
  int64_t length, columns;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t line = i / (length * columns) * columns + i % columns;
    dx[i] = indices[line] == i / columns % length ? dy[line] : 0.0F;
  }
};

}  // namespace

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

Tensor max_backward(const Shape& input, int dim, const IndexTensor& indices, const Tensor& dy) {
  require_same_device("max", indices, dy);
  require(dy.shape() == input.removed(dim) && indices.shape() == dy.shape(), "max: gradient ",
          dy.shape(), " does not suit input ", input);
  Tensor dx(input, dy.device());
  const Lines lines = Lines::along(dx, dim);
  for_each(dx.device(), dx.elements(),
           RouteToArgmax{dy.data(), indices.data(), dx.data(), lines.length, lines.columns});
  return dx;
}

bool has_nan(const Tensor& x) {
  return x.elements() > 0 && is_nan(max(x.flatten(), 0).to_vector()[0]);
}

}  // namespace onecu
