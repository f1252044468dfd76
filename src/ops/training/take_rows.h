#pragma once

#include "core/tensor.h"

namespace onecu {

// A copy of the rows of `table` [rows, columns] that `rows` lists, in that order. The caller keeps
// the indices inside the table.
Tensor take_rows(const Tensor& table, const IndexTensor& rows);

}  // namespace onecu
