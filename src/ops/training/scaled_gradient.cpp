#include "ops/training/scaled_gradient.h"

#include "backends/reduce_in_parts.h"

namespace onecu {
namespace {

struct ScaleForLength : Summing<1> {
  ScaleForLength(const Tensor& gradient, const Tensor& result)
      : Summing<1>{gradient.elements()}, values(gradient.data()), scale(result.data()) {}

  const float* values;
  float* scale;

  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t i, int64_t /*column*/) const {
    const double value = values[i];
    return {{value * value}};
  }
  ONECU_HOST_DEVICE void store(int64_t /*group*/, int64_t /*column*/, State total) const {
    int exponent = 0;
    frexpf(fmaxf(sqrtf(static_cast<float>(total.sums[0])), 1e-15F), &exponent);
    *scale = ldexpf(1.0F, 12 - exponent);
  }
};

}  // namespace

PointMatrix scaled_gradient(const PointMatrix& like, const Tensor& values) {
  require(like.is_half() && values.shape() == Shape{like.rows(), like.width},
          "scaled_gradient: ", values.shape(), " is not the gradient of these fp16 points");
  PointMatrix result = like.alike(like.width);
  result.scale = Tensor({1}, values.device());
  reduce_in_parts(values.device(), values.elements(), 1, ScaleForLength(values, result.scale));
  ONECU_CUDA_ONLY(cuda::round_to_half_rows(values.data(), result.rows(), result.half_rows()));
  return result;
}

}  // namespace onecu
