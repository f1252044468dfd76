// Losses with their gradients, for batches of any height, such as a row for each point.
#pragma once

#include "ops/losses.h"

namespace onecu {

// torch.nn.NLLLoss with `weight`, [classes], and CrossEntropyLoss's label smoothing. A row whose
// label is negative is ignored. If all are, the loss and its gradient are zero.
Loss weighted_nll_loss(const Tensor& logp, const IndexTensor& labels, const Tensor& weight,
                       float smoothing);

enum class ErrorNorm { kSquared, kAbsolute };

// torch.nn.MSELoss or L1Loss, of two tensors of one shape.
Loss mean_error(const Tensor& prediction, const Tensor& target, ErrorNorm norm);

// Class numbers that travelled beside the points as floats.
IndexTensor to_labels(const Tensor& numbers);

}  // namespace onecu
