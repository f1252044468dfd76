#pragma once

#include "backends/cuda/half_rows.h"
#include "core/clouds.h"

namespace onecu {
namespace cuda {

// Sums over points of a' [b, 1], as they are stored, so still scaled and split. Each of `groups`,
// which is 1 for the whole batch or else the number of clouds, is cut into `parts` runs of rows.
struct PointProductsArgs {
  Segments segments;
  HalfRows a, b;
  int groups, parts;
  float* partial;  // [groups][parts][a.stride][row_floats()]; column b.stride holds a's sum.

  ONECU_HOST_DEVICE int row_floats() const { return b.stride + 16; }
  ONECU_HOST_DEVICE float* matrix(int64_t group, int64_t part) const {
    return partial + (group * parts + part) * a.stride * row_floats();
  }
};

// How many parts keep the card busy without flooding it with partial sums.
int point_product_parts(int64_t rows, int groups);

// For sm_70 and up.
void point_products_wmma(const PointProductsArgs& args);

}  // namespace cuda
}  // namespace onecu
