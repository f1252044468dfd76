#include "ops/column_choice.h"

#include <algorithm>
#include <numeric>

#include "backends/for_each.h"

namespace onecu {
namespace {

struct ChosenCell {
  const float* x;
  const int32_t* taken;
  float* y;
  int64_t in, out;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    y[row * out + column] = x[row * in + taken[column]];
  }
};

struct SumOfReaders {
  const float* dy;
  const int32_t *starts, *readers;
  float* dx;
  int64_t in, out;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    float total = 0;
    for (int i = starts[column]; i < starts[column + 1]; ++i) total += dy[row * out + readers[i]];
    dx[row * in + column] = total;
  }
};

IndexTensor index_vector(const std::vector<int32_t>& values, Device device) {
  return IndexTensor::from_vector(values, {static_cast<int64_t>(values.size())}, device);
}

}  // namespace

ColumnChoice::ColumnChoice(const std::vector<int32_t>& taken, int64_t width, Device device)
    : taken_(index_vector(taken, device)) {
  require(!taken.empty(), "columns: none is taken");
  std::vector<int32_t> starts(width + 1), readers(taken.size());
  for (const int32_t column : taken) {
    require(column >= 0 && column < width, "columns: a row of ", width, " has no column ", column);
    ++starts[column + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::iota(readers.begin(), readers.end(), 0);
  std::stable_sort(readers.begin(), readers.end(),
                   [&](int32_t a, int32_t b) { return taken[a] < taken[b]; });
  starts_ = index_vector(starts, device);
  readers_ = index_vector(readers, device);
}

Tensor ColumnChoice::take(const Tensor& x) const {
  const int64_t in = starts_.elements() - 1, out = taken_.elements();
  require_same_device("columns", x, taken_);
  require(x.rank() == 2 && x.size(1) == in, "columns: ", x.shape(), " is not [rows, ", in, "]");
  Tensor y({x.size(0), out}, x.device());
  for_each_cell(x.device(), x.size(0), out, ChosenCell{x.data(), taken_.data(), y.data(), in, out});
  return y;
}

Tensor ColumnChoice::backward(const Tensor& dy) const {
  const int64_t in = starts_.elements() - 1, out = taken_.elements();
  require_same_device("columns", dy, taken_);
  require(dy.rank() == 2 && dy.size(1) == out, "columns: gradient ", dy.shape(), " is not [rows, ",
          out, "]");
  Tensor dx({dy.size(0), in}, dy.device());
  for_each_cell(dy.device(), dy.size(0), in,
                SumOfReaders{dy.data(), starts_.data(), readers_.data(), dx.data(), in, out});
  return dx;
}

}  // namespace onecu
