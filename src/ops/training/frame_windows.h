#pragma once

#include "core/tensor.h"

namespace onecu {

// For each i, a row of `context` frames of `frames` [count, width] from starts[i] on, followed by
// row extra_rows[i] of `extras` [any, width]. The caller keeps the indices inside both tables.
Tensor frame_windows(const Tensor& frames, const IndexTensor& starts, int64_t context,
                     const Tensor& extras, const IndexTensor& extra_rows);

}  // namespace onecu
