// Some columns of a matrix, in any order and with repeats. On flattened rows, this is every slice,
// permutation and transposition.
#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor.h"

namespace onecu {

class ColumnChoice {
 public:
  // Throws unless each of `taken` is one of `width` columns.
  ColumnChoice(const std::vector<int32_t>& taken, int64_t width, Device device);

  // From [rows, width] to [rows, taken].
  Tensor take(const Tensor& x) const;
  // The gradient at the input. Repeats are summed in a fixed order.
  Tensor backward(const Tensor& dy) const;

 private:
  IndexTensor taken_;
  // Input column c goes to the output columns readers_[starts_[c]] up to readers_[starts_[c + 1]].
  IndexTensor starts_, readers_;
};

}  // namespace onecu
