#pragma once

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "core/clouds.h"

namespace onecu {
namespace cuda {

// With a null `a_mean`, products = the sum of a' b over the rows of each of `groups`, which is 1
// for the whole batch or else the number of clouds. Otherwise, for one group, a's mean is written,
// and products = the mean of a' (b - b_mean). A null b_mean says that b is a.
struct PointProductsArgs {
  Segments segments;
  HalfRows a, b;
  int groups;
  const float* b_mean;
  float* a_mean;
  float* products;  // [groups, a.width, b.width]
};

// For sm_70 and up.
void point_products_wmma(const PointProductsArgs& args);

}  // namespace cuda
}  // namespace onecu
