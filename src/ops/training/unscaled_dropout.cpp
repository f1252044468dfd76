#include "ops/training/unscaled_dropout.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct OmittedCell {
  const float* x;
  float* y;
  int64_t columns;
  DropoutMask omission;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    y[row * columns + column] =
        omission.omits(row, column, columns) ? 0.0F : x[row * columns + column];
  }
};

}  // namespace

Tensor omit(const Tensor& x, const DropoutMask& omission) {
  require(x.rank() == 2, "omit: ", x.shape(), " is not [rows, columns]");
  if (omission.probability == 0) return x;
  Tensor y(x.shape(), x.device());
  for_each_cell(x.device(), x.size(0), x.size(1),
                OmittedCell{x.data(), y.data(), x.size(1), omission});
  return y;
}

}  // namespace onecu
