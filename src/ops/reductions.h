// Reductions along one dimension, which the result loses. Sums are taken in float64, and a NaN
// wins a maximum, as in PyTorch.
#pragma once

#include "core/tensor.h"

namespace onecu {

Tensor sum(const Tensor& x, int dim);
Tensor mean(const Tensor& x, int dim);
// Divides by the length, as BatchNorm does.
Tensor variance(const Tensor& x, int dim);

// Of all elements; the result has rank 0.
inline Tensor sum(const Tensor& x) { return sum(x.flatten(), 0); }
inline Tensor mean(const Tensor& x) { return mean(x.flatten(), 0); }

// Undoes a broadcast: sums the dimensions that `shape` lacks or has as 1.
Tensor sum_to(const Tensor& x, const Shape& shape);

struct MaxResult {
  Tensor values;
  IndexTensor indices;  // The first, on ties.
};

MaxResult max_with_index(const Tensor& x, int dim);
inline Tensor max(const Tensor& x, int dim) { return max_with_index(x, dim).values; }
inline IndexTensor argmax(const Tensor& x, int dim) { return max_with_index(x, dim).indices; }

// Waits for the device.
bool has_nan(const Tensor& x);

}  // namespace onecu
