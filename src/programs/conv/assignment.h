// The assignment's sizes, its data, and its answer.
#pragma once

#include <string>
#include <vector>

#include "core/tensor.h"
#include "ops/images/window.h"

namespace onecu {

// On the host. Each element is the sum of its four indices.
Tensor index_sums(const Shape& shape);

struct ConvAssignment {
  // From N C K H W R S u v. Throws on anything else, or on sizes that make no convolution.
  explicit ConvAssignment(const std::vector<std::string>& words);

  std::string heading() const;

  // The plain loop, on one thread, in float32.
  void convolve_sequentially(const Tensor& x, const Tensor& weight, const Tensor& y) const;

  // How far the first wrong element of `y` is from the exact answer, or 0 if none is wrong.
  double first_mismatch(const Tensor& y) const;

  Shape input, filters, output;
  Sliding sliding;
};

}  // namespace onecu
