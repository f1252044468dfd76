#include "ops/points/transform_backward.h"

#include "backends/for_each.h"
#include "ops/gemm.h"
#include "ops/linear.h"
#include "ops/transform.h"
#include "ops/transpose.h"

namespace onecu {
namespace {

struct ResizeElement {
  const float* source;
  float* result;
  int64_t from, to;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / to % to;
    const int64_t column = i % to;
    const bool inside = row < from && column < from;
    result[i] = inside          ? source[(i / (to * to) * from + row) * from + column]
                : row == column ? 1.0F
                                : 0.0F;
  }
};

}  // namespace

Tensor transform_backward_points(const Clouds& dy, const Tensor& transforms) {
  return transform_points(dy, transpose(transforms));
}

Tensor transform_backward_transforms(const Clouds& x, const Tensor& dy, int64_t k) {
  require_gradient_of("transform", x.points(), dy);
  const Tensor products({x.count(), x.channels(), x.channels()}, x.device());
  const int64_t width = x.channels();
  for_each_run_of_one_size(x, [&](int64_t first, int64_t count, int64_t rows) {
    const Tensor points = x.points().slice(x.begin(first), count * rows);
    const Tensor gradient = dy.slice(x.begin(first), count * rows);
    const Tensor own = products.slice(first, count);
    const GemmArgs args{count,
                        width,
                        width,
                        rows,
                        {points.data(), 1, width, rows * width},
                        {gradient.data(), width, 1, rows * width},
                        {own.data(), width, 1, width * width},
                        nullptr,
                        Activation::kNone};
    // Split-K keeps the fp32 sums of such clouds short enough.
    constexpr int64_t kLongestSum = 16384;
    if (x.device() == Device::kCuda && rows <= kLongestSum && cuda::gains_from_split_k(args))
      return gemm(x.device(), args, SumOrder::kFastest);
    for (int64_t c = 0; c < count; ++c) {
      linear_backward_weight(gradient.slice(c * rows, rows), points.slice(c * rows, rows),
                             own.slice(c, 1).squeeze(0));
    }
  });
  return resize_transforms(products, k);
}

Tensor resize_transforms(const Tensor& transforms, int64_t size) {
  if (transforms.size(1) == size) return transforms;
  Tensor result({transforms.size(0), size, size}, transforms.device());
  for_each(result.device(), result.elements(),
           ResizeElement{transforms.data(), result.data(), transforms.size(1), size});
  return result;
}

}  // namespace onecu
