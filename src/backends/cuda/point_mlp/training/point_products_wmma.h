#pragma once

#include "backends/cuda/point_mlp/training/half_rows.h"
#include "core/clouds.h"

namespace onecu {

struct ChannelMomentGradient;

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
  // If not null, it runs on each row of the products, which need `a_mean`. It lies on the host.
  const ChannelMomentGradient* then;
};

// What each block has summed: a' b [a.stride][b.stride], then a's sums, all as stored. There is
// room for 16 rows of those sums, since WMMA stores no fewer.
struct ProductParts {
  float* data;
  int count;  // For each group.
  int floats;

  static int floats_for(int a_stride, int b_stride) { return a_stride * (b_stride + 16); }
  // `storage` is [groups * count, floats].
  static ProductParts in(const Tensor& storage, int64_t groups) {
    return {storage.data(), static_cast<int>(storage.size(0) / groups),
            static_cast<int>(storage.size(1))};
  }

  ONECU_HOST_DEVICE float* at(int group, int part) const {
    return data + static_cast<int64_t>(group * count + part) * floats;
  }
};

// For sm_70 and up.
void point_products_wmma(const PointProductsArgs& args);

// Its second half, for another kernel's parts. It reads no row of a or b. Where b is a, it needs no
// product of one of the last 64 of 128 columns with one of the first 64.
void join_product_parts(const PointProductsArgs& args, const ProductParts& parts);

}  // namespace cuda
}  // namespace onecu
