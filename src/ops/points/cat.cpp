#include "ops/points/cat.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct CopyColumns {
  const float* from;
  int64_t from_width;
  float* to;
  int64_t to_width;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    to[row * to_width + column] = from[row * from_width + column];
  }
};

}  // namespace

Tensor cat_columns(const Tensor& left, const Tensor& right) {
  require_same_device("cat", left, right);
  require(left.rank() == 2 && right.rank() == 2 && left.size(0) == right.size(0),
          "cat: ", left.shape(), " and ", right.shape(), " are not matrices with the same rows");
  const int64_t rows = left.size(0), a = left.size(1), b = right.size(1);
  Tensor joined({rows, a + b}, left.device());
  for_each_cell(left.device(), rows, a, CopyColumns{left.data(), a, joined.data(), a + b});
  for_each_cell(left.device(), rows, b, CopyColumns{right.data(), b, joined.data() + a, a + b});
  return joined;
}

Tensor take_columns(const Tensor& x, int64_t first, int64_t count) {
  require(x.rank() == 2 && first >= 0 && count >= 0 && first + count <= x.size(1),
          "take_columns: ", count, " columns from ", first, " lie outside ", x.shape());
  Tensor part({x.size(0), count}, x.device());
  for_each_cell(x.device(), x.size(0), count,
                CopyColumns{x.data() + first, x.size(1), part.data(), count});
  return part;
}

}  // namespace onecu
