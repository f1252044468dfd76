// Losses, each a mean over the batch as in PyTorch, with its gradient.
#pragma once

#include "core/tensor.h"

namespace onecu {

struct Loss {
  Tensor value;     // [1], on the device.
  Tensor gradient;  // With respect to the first argument.
};

// `logp` and `scores` are [rows, classes]. A label outside the classes makes the loss NaN.
// `smoothing` is PyTorch's label_smoothing.
Loss nll_loss(const Tensor& logp, const IndexTensor& labels, float smoothing = 0);
Loss cross_entropy(const Tensor& scores, const IndexTensor& labels, float smoothing = 0);

Loss squared_error(const Tensor& prediction, const Tensor& target);

// `weight` times the mean Frobenius norm of T T' - I, for transforms [clouds, k, k]. Where the norm
// is zero, so is the gradient.
Loss orthogonality_loss(const Tensor& transforms, float weight = 1);

}  // namespace onecu
