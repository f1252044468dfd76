#pragma once

#include "core/tensor.h"

namespace onecu {

// Notes a step's results on the device, in one launch, so that nothing waits for them: it copies
// `loss` to `noted_loss`, both [1], and adds 1 to hits[row] where the row's best score is its
// label's.
void tally(const Tensor& loss, const Tensor& scores, const IndexTensor& labels,
           const Tensor& noted_loss, const Tensor& hits);

}  // namespace onecu
