#include "ops/search/groups.h"

#include "backends/for_each.h"
#include "ops/points/cat.h"

namespace onecu {
namespace {

void require_groups(const char* op, const Tensor& x, int64_t size) {
  require(x.rank() == 2 && size >= 1 && x.size(0) % size == 0, op, ": ", x.shape(),
          " does not hold groups of ", size, " rows");
}

Tensor row_for_each_group(const char* op, const Tensor& x, int64_t size) {
  require_groups(op, x, size);
  return {{x.size(0) / size, x.size(1)}, x.device()};
}

Tensor group_for_each_row(const char* op, const Tensor& x, int64_t size) {
  require(x.rank() == 2 && size >= 1, op, ": cannot make groups of ", size, " from ", x.shape());
  return {{x.size(0) * size, x.size(1)}, x.device()};
}

struct MaximumOfGroup {
  const float* x;
  int64_t size, width;
  float* maxima;
  int32_t* places;  // May be null.

  ONECU_HOST_DEVICE void operator()(int64_t group, int64_t column) const {
    const float* first = x + group * size * width + column;
    float maximum = *first;
    int32_t place = 0;
    for (int32_t row = 1; row < size; ++row) {
      const float value = first[row * width];
      const bool wins = value > maximum || is_nan(value);
      maximum = wins ? value : maximum, place = wins ? row : place;
    }
    maxima[group * width + column] = maximum;
    if (places != nullptr) places[group * width + column] = place;
  }
};

struct SumOfGroup {
  const float* x;
  int64_t size, width;
  float* sums;

  ONECU_HOST_DEVICE void operator()(int64_t group, int64_t column) const {
    double sum = 0;
    for (int64_t row = group * size; row < (group + 1) * size; ++row)
      sum += x[row * width + column];
    sums[group * width + column] = static_cast<float>(sum);
  }
};

struct SpreadOverGroup {
  const float* x;
  const int32_t* places;  // If not null, only this row of each group gets the value.
  int64_t size, width;
  float* y;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    const int64_t cell = row / size * width + column;
    y[row * width + column] = places == nullptr || places[cell] == row % size ? x[cell] : 0;
  }
};

}  // namespace

Tensor group_max(const Tensor& x, int64_t size) {
  Tensor y = row_for_each_group("group_max", x, size);
  for_each_cell(x.device(), y.size(0), y.size(1),
                MaximumOfGroup{x.data(), size, y.size(1), y.data(), nullptr});
  return y;
}

Tensor group_sum(const Tensor& x, int64_t size) {
  Tensor y = row_for_each_group("group_sum", x, size);
  for_each_cell(x.device(), y.size(0), y.size(1), SumOfGroup{x.data(), size, y.size(1), y.data()});
  return y;
}

GroupMaxima group_argmax(const Tensor& x, int64_t size) {
  const Tensor y = row_for_each_group("group_max", x, size);
  const IndexTensor places(y.shape(), y.device());
  for_each_cell(x.device(), y.size(0), y.size(1),
                MaximumOfGroup{x.data(), size, y.size(1), y.data(), places.data()});
  return {y, places};
}

Tensor group_max_backward(const IndexTensor& places, const Tensor& dy, int64_t size) {
  require_same_device("group_max", places, dy);
  require(places.shape() == dy.shape(), "group_max: gradient ", dy.shape(), " does not match ",
          places.shape());
  Tensor dx = group_for_each_row("group_max", dy, size);
  for_each_cell(dy.device(), dx.size(0), dx.size(1),
                SpreadOverGroup{dy.data(), places.data(), size, dx.size(1), dx.data()});
  return dx;
}

Tensor first_rows_of_groups(const Tensor& x, int64_t size, int64_t count) {
  require_groups("first_rows_of_groups", x, size);
  const int64_t groups = x.size(0) / size, width = x.size(1);
  return take_columns(x.reshape({groups, size * width}), 0, count * width)
      .reshape({groups * count, width});
}

Tensor repeat_rows(const Tensor& x, int64_t size) {
  Tensor y = group_for_each_row("repeat_rows", x, size);
  for_each_cell(x.device(), y.size(0), y.size(1),
                SpreadOverGroup{x.data(), nullptr, size, y.size(1), y.data()});
  return y;
}

}  // namespace onecu
