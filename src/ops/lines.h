#pragma once

#include <cstdint>

#include "core/config.h"
#include "core/tensor.h"

namespace onecu {

// A tensor seen as [groups, length, columns], with the reduced dimension in the middle.
struct Lines {
  const float* x;
  int64_t groups, length, columns;

  static Lines along(const Tensor& tensor, int dim) {
    const Shape& shape = tensor.shape();
    const int middle = shape.resolve(dim);
    return {tensor.data(), shape.product(0, middle), shape[middle],
            shape.product(middle + 1, shape.rank())};
  }

  ONECU_HOST_DEVICE float at(int64_t group, int64_t row, int64_t column) const {
    return x[(group * length + row) * columns + column];
  }
};

}  // namespace onecu
