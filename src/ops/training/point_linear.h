// A pointwise layer of a fused training step. Its backward pass is another of the same kind.
#pragma once

#include <initializer_list>

#include "core/scalar.h"
#include "ops/training/point_matrix.h"

namespace onecu {

enum class WeightOrder { kOutByIn, kInByOut };

// weight (x - centre)
struct PointTerm {
  const PointMatrix* x;
  Tensor weight;
  WeightOrder order;
  Tensor centre;  // [in]; may be undefined.
};

// `activation` of one term plus `bias`.
PointMatrix point_linear(const PointTerm& term, const Tensor& bias, Activation activation);

// Each cloud's points times its transform [clouds, width, width].
PointMatrix point_transform(const PointMatrix& x, const Tensor& transforms);

// The gradient at `input`: the sum of up to two terms, a bias and an addend, each of the last two
// optional, and zero where an input that a ReLU made is. The first term's weight may be one for
// each cloud. In fp16, the result is stored times `scale`, or times the addend's scale if that is
// less.
PointMatrix point_gradient(const PointMatrix& input, std::initializer_list<PointTerm> terms,
                           const Tensor& bias, const PointMatrix* addend, const Tensor& scale);

}  // namespace onecu
