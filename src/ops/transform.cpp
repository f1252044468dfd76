#include "ops/transform.h"

#include "backends/for_each.h"
#include "ops/gemm.h"

namespace onecu {
namespace {

struct AddToDiagonal {
  float* matrices;
  int64_t k;

  ONECU_HOST_DEVICE void operator()(int64_t row) const { matrices[row * k + row % k] += 1; }
};

struct TransformElement {
  Segments segments;
  const float *points, *transforms;
  float* result;
  int64_t channels, k;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / channels;
    const int64_t column = i - row * channels;
    if (column >= k) {
      result[i] = points[i];
      return;
    }
    const float* matrix = transforms + segments.find(row) * k * k;
    float sum = 0;
    for (int64_t j = 0; j < k; ++j) sum += points[row * channels + j] * matrix[j * k + column];
    result[i] = sum;
  }
};

struct RepeatElement {
  const float* source;
  float* result;
  int64_t period;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { result[i] = source[i % period]; }
};

int64_t transform_size(const Tensor& transforms, int64_t channels) {
  require(transforms.rank() == 3 && transforms.size(1) == transforms.size(2) &&
              transforms.size(1) <= channels,
          "transform: ", transforms.shape(), " is not [clouds, k, k] with k at most ", channels);
  return transforms.size(1);
}

}  // namespace

Tensor to_transforms(const Tensor& offsets, int64_t k) {
  Tensor transforms = offsets.reshape({offsets.size(0), k, k});
  for_each(offsets.device(), offsets.size(0) * k, AddToDiagonal{transforms.data(), k});
  return transforms;
}

Tensor transform_points(const Clouds& clouds, const Tensor& transforms) {
  const int64_t k = transform_size(transforms, clouds.channels());
  require_same_device("transform", clouds, transforms);
  require(transforms.size(0) == clouds.count(), "transform: ", transforms.size(0),
          " transforms for ", clouds.count(), " clouds");
  Tensor result(clouds.points().shape(), clouds.device());
  for_each(result.device(), result.elements(),
           TransformElement{clouds.segments(), clouds.points().data(), transforms.data(),
                            result.data(), clouds.channels(), k});
  return result;
}

Tensor fold_transforms(const Tensor& weight, const Tensor& transforms) {
  const int64_t out = weight.size(0);
  const int64_t in = weight.size(1);
  const int64_t k = transform_size(transforms, in);
  require_same_device("transform", weight, transforms);
  Tensor result({transforms.size(0), out, in}, weight.device());
  if (k < in) {
    for_each(result.device(), result.elements(),
             RepeatElement{weight.data(), result.data(), weight.elements()});
  }
  // (x T) W' = x (W T')'
  gemm(result.device(), {transforms.size(0),
                         out,
                         k,
                         k,
                         {weight.data(), in, 1, 0},
                         {transforms.data(), 1, k, k * k},
                         {result.data(), in, 1, out * in},
                         nullptr,
                         Activation::kNone});
  return result;
}

}  // namespace onecu
