#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor.h"
#include "core/weights.h"

namespace onecu {

inline std::vector<int64_t> sizes_of(const Shape& shape) {
  std::vector<int64_t> sizes(shape.rank());
  for (int dim = 0; dim < shape.rank(); ++dim) sizes[dim] = shape[dim];
  return sizes;
}

// A copy on the host.
inline StoredTensor to_stored(const Tensor& tensor) {
  return {tensor.to_vector(), sizes_of(tensor.shape())};
}

}  // namespace onecu
