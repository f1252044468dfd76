#include "ops/training/take_rows.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct TakenCell {
  const float* table;
  const int32_t* rows;
  float* taken;
  int64_t columns;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t column) const {
    taken[row * columns + column] = table[rows[row] * columns + column];
  }
};

}  // namespace

Tensor take_rows(const Tensor& table, const IndexTensor& rows) {
  require_same_device("take_rows", table, rows);
  require(table.rank() == 2, "take_rows: ", table.shape(), " is not [rows, columns]");
  Tensor taken({rows.elements(), table.size(1)}, table.device());
  for_each_cell(table.device(), rows.elements(), table.size(1),
                TakenCell{table.data(), rows.data(), taken.data(), table.size(1)});
  return taken;
}

}  // namespace onecu
