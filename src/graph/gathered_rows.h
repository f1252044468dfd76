#pragma once

#include <utility>

#include "graph/operand.h"
#include "ops/training/take_rows.h"

namespace onecu {

// Some rows of a table, such as a slice of a shuffled order. A fused kernel reads them in place.
struct GatheredRows : PackedValue {
  GatheredRows(Tensor all, IndexTensor picked) : table(std::move(all)), rows(std::move(picked)) {}
  Tensor unpack() const override { return take_rows(table, rows); }

  Tensor table;
  IndexTensor rows;
};

}  // namespace onecu
