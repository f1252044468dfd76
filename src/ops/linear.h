#pragma once

#include "backends/gemm_args.h"
#include "ops/affine.h"

namespace onecu {

// [..., in] to [..., out].
Tensor linear(const Tensor& x, const Affine& affine, Activation activation = Activation::kNone);
// The same with a choice of how the sums are ordered; the first form uses SumOrder::kFixed.
Tensor linear(const Tensor& x, const Affine& affine, Activation activation, SumOrder order);

// The gradient at the input, from that at the output.
Tensor linear_backward_input(const Tensor& dy, const Tensor& weight);

// Writes dy' x, summed over all rows, to `gradient` [out, in].
void linear_backward_weight(const Tensor& x, const Tensor& dy, const Tensor& gradient);

// The same on PyTorch's layout for points: [batch, in, points] to [batch, out, points].
Tensor conv1d(const Tensor& x, const Affine& affine);

}  // namespace onecu
