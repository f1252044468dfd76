#include "ops/batch_norm.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct Normalizer {
  const float *weight, *bias, *mean, *variance;
  float eps;

  ONECU_HOST_DEVICE float scale(int64_t c) const { return weight[c] / sqrtf(variance[c] + eps); }
  ONECU_HOST_DEVICE float apply(float x, int64_t c) const {
    return (x - mean[c]) * scale(c) + bias[c];
  }
};

Normalizer normalizer_for(const BatchNormParameters& norm, int64_t channels, Device device) {
  for (const Tensor* part : {&norm.weight, &norm.bias, &norm.running_mean, &norm.running_var}) {
    require(part->shape() == Shape{channels}, "batch_norm: input has ", channels,
            " channels, parameters are ", part->shape());
    require(part->device() == device, "batch_norm: input is on ", to_string(device),
            " and the parameters are not");
  }
  return {norm.weight.data(), norm.bias.data(), norm.running_mean.data(), norm.running_var.data(),
          norm.eps};
}

struct NormalizeElement {
  Normalizer norm;
  const float* x;
  float* y;
  int64_t channels, inner;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    y[i] = norm.apply(x[i], (inner == 1 ? i : i / inner) % channels);
  }
};

struct ScaleWeightRow {
  Normalizer norm;
  const float* weight;
  float* scaled;
  int64_t in;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { scaled[i] = weight[i] * norm.scale(i / in); }
};

}  // namespace

Tensor batch_norm(const Tensor& x, const BatchNormParameters& norm) {
  const Normalizer normalizer = normalizer_for(norm, x.size(1), x.device());
  Tensor y(x.shape(), x.device());
  for_each(
      x.device(), x.elements(),
      NormalizeElement{normalizer, x.data(), y.data(), x.size(1), x.shape().product(2, x.rank())});
  return y;
}

Affine fold_batch_norm(const Affine& affine, const BatchNormParameters& norm) {
  const Device device = affine.weight.device();
  const Tensor weight(affine.weight.shape(), device);
  for_each(device, weight.elements(),
           ScaleWeightRow{normalizer_for(norm, affine.out(), device), affine.weight.data(),
                          weight.data(), affine.in()});
  return {weight, batch_norm(affine.bias.unsqueeze(0), norm).squeeze(0)};
}

}  // namespace onecu
