// What the back ends of the searches share. ops/search/search.h defines the results.
#pragma once

#include <cstdint>

#include "core/clouds.h"
#include "core/scalar.h"

namespace onecu {

// Which rows of a matrix each cloud owns: `each` for every one of its points, or just `each` if
// `points` has no offsets.
struct CloudRows {
  Segments points;
  int64_t each;
  int64_t largest;  // The most rows that any cloud has.

  ONECU_HOST_DEVICE int clouds() const { return points.count; }
  ONECU_HOST_DEVICE int64_t begin(int64_t cloud) const {
    return each * (points.offsets != nullptr ? points.begin(cloud) : cloud);
  }
  ONECU_HOST_DEVICE int size(int64_t cloud) const {
    return static_cast<int>(begin(cloud + 1) - begin(cloud));
  }
  ONECU_HOST_DEVICE int64_t owner(int64_t row) const {
    return points.offsets != nullptr ? points.find(row / each) : row / each;
  }
};

struct Coordinates {
  const float* xyz;  // [rows, 3]
  CloudRows rows;

  ONECU_HOST_DEVICE const float* of_cloud(int64_t cloud) const {
    return xyz + 3 * rows.begin(cloud);
  }
};

struct SearchArgs {
  Coordinates points, queries;
  int count;         // Of the indices for each query.
  int32_t* indices;  // [queries, count]
  int32_t* rows;     // If not null, a GPU writes them here too, as rows of the whole batch.
};

// Entry e, which is one of a query's `count`, adds a row of `terms` to row targets[e] of `sums`.
// That is row e, or with `weights` its query's row times weights[e]. A target of -1 adds nothing.
struct ScatterArgs {
  const float* terms;
  const float* weights;
  const int32_t* targets;
  CloudRows queries;
  int64_t count, width;
  float* sums;

  ONECU_HOST_DEVICE float term(int64_t entry, int64_t column) const {
    return weights != nullptr ? weights[entry] * terms[entry / count * width + column]
                              : terms[entry * width + column];
  }
};

// x * x, which the compiler may not fuse with a sum that follows. `Real` may be a vector.
template <class Real>
inline Real rounded_square(Real x) {
#ifdef __FP_FAST_FMAF
  const volatile Real square = x * x;
  return square;
#else
  return x * x;
#endif
}

// Every step is rounded, on every back end. One different bit can change a pick of farthest point
// sampling, and with it all later picks.
ONECU_HOST_DEVICE inline float squared_length(float x, float y, float z) {
#ifdef __CUDA_ARCH__
  return __fadd_rn(__fadd_rn(__fmul_rn(x, x), __fmul_rn(y, y)), __fmul_rn(z, z));
#else
  return (rounded_square(x) + rounded_square(y)) + rounded_square(z);
#endif
}

}  // namespace onecu
