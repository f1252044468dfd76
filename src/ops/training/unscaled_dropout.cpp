#include "ops/training/unscaled_dropout.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct DropCell {
  const float* x;
  float* y;
  int64_t columns;
  DropoutMask dropout;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    y[row * columns + column] =
        dropout.drops(row, column, columns) ? 0.0F : x[row * columns + column];
  }
};

}  // namespace

Tensor unscaled_dropout(const Tensor& x, const DropoutMask& dropout) {
  require(x.rank() == 2, "unscaled_dropout: ", x.shape(), " is not [rows, columns]");
  if (dropout.probability == 0) return x;
  Tensor y(x.shape(), x.device());
  for_each_cell(x.device(), x.size(0), x.size(1), DropCell{x.data(), y.data(), x.size(1), dropout});
  return y;
}

}  // namespace onecu
