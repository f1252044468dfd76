#include "ops/training/unscaled_dropout.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct KeepCell {
  float* keep;
  int64_t columns;
  DropoutMask dropout;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    keep[row * columns + column] = dropout.drops(row, column, columns) ? 0.0F : 1.0F;
  }
};

}  // namespace

void fill_keep_mask(const Tensor& keep, const DropoutMask& dropout) {
  require(keep.rank() == 2, "dropout: ", keep.shape(), " is not [rows, columns]");
  for_each_cell(keep.device(), keep.size(0), keep.size(1),
                KeepCell{keep.data(), keep.size(1), dropout});
}

}  // namespace onecu
