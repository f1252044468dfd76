// Reading a tensor in another shape's order, which is all that a broadcast or a transpose is.
#pragma once

#include <cstdint>

#include "core/config.h"
#include "core/shape.h"

namespace onecu {

struct StridedIndex {
  int rank;
  int64_t sizes[kMaxRank];    // Of the result.
  int64_t strides[kMaxRank];  // Of the source, along each of the result's dimensions.

  // `source` stretched to `result` by NumPy's rule; the caller has checked that it can be.
  static StridedIndex broadcast(const Shape& source, const Shape& result) {
    StridedIndex index{result.rank(), {}, {}};
    for (int dim = 0; dim < result.rank(); ++dim) {
      const int own = dim - result.rank() + source.rank();
      index.sizes[dim] = result[dim];
      if (own >= 0 && source[own] != 1) index.strides[dim] = source.product(own + 1, source.rank());
    }
    return index;
  }

  // Where the source keeps the result's element `i`.
  ONECU_HOST_DEVICE int64_t operator()(int64_t i) const {
    int64_t offset = 0;
    for (int dim = kMaxRank - 1; dim >= 0; --dim) {
      if (dim >= rank) continue;
      offset += i % sizes[dim] * strides[dim];
      i /= sizes[dim];
    }
    return offset;
  }
};

}  // namespace onecu
