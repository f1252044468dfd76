#pragma once

#include "ops/binary.h"

namespace onecu {

// [m, k] by [k, n]. Either may have a leading batch dimension; one without, or with a batch of 1,
// is shared by the whole batch.
Tensor matmul(const Tensor& a, const Tensor& b);

// [batch, m, k] by [batch, k, n].
Tensor bmm(const Tensor& a, const Tensor& b);

// For either.
OperandGradients matmul_backward(const Tensor& a, const Tensor& b, const Tensor& dy);

}  // namespace onecu
