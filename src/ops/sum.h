// Sums along one dimension, which the result loses. They are taken in float64. Their backward pass
// is broadcast_to, in ops/binary.h.
#pragma once

#include "core/tensor.h"

namespace onecu {

Tensor sum(const Tensor& x, int dim);
void sum_into(const Tensor& result, const Tensor& x, int dim);
Tensor mean(const Tensor& x, int dim);
// Divides by the length, as BatchNorm does.
Tensor variance(const Tensor& x, int dim);

// Of all elements; the result has rank 0.
inline Tensor sum(const Tensor& x) { return sum(x.flatten(), 0); }
inline Tensor mean(const Tensor& x) { return mean(x.flatten(), 0); }

// Undoes a broadcast: sums the dimensions that `shape` lacks or has as 1.
Tensor sum_to(const Tensor& x, const Shape& shape);

}  // namespace onecu
