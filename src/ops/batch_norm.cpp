#include "ops/batch_norm.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct Normalizer {
  const float *weight, *bias, *mean, *variance;
  float eps;

  ONECU_HOST_DEVICE float scale(int64_t c) const { return weight[c] / sqrtf(variance[c] + eps); }
};

Normalizer normalizer_for(const BatchNormParameters& norm, int64_t channels, Device device) {
  norm.require_input(channels, device);
  return {norm.weight.data(), norm.bias.data(), norm.running_mean.data(), norm.running_var.data(),
          norm.eps};
}

struct ChannelScale {
  Normalizer norm;
  float* scales;

  ONECU_HOST_DEVICE void operator()(int64_t c) const { scales[c] = norm.scale(c); }
};

struct NormalizeElement {
  Normalizer norm;
  const float* scales;
  const float* x;
  float* y;
  int64_t channels, inner;

  ONECU_HOST_DEVICE void operator()(int64_t sample, int64_t column) const {
    const int64_t i = sample * channels * inner + column;
    const int64_t c = inner == 1 ? column : column / inner;
    y[i] = (x[i] - norm.mean[c]) * scales[c] + norm.bias[c];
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

void BatchNormParameters::require_input(int64_t channels, Device device) const {
  for (const Tensor* part : {&weight, &bias, &running_mean, &running_var}) {
    require(part->shape() == Shape{channels}, "batch_norm: input has ", channels,
            " channels, parameters are ", part->shape());
    require(part->device() == device, "batch_norm: input is on ", to_string(device),
            " and the parameters are not");
  }
}

Tensor batch_norm(const Tensor& x, const BatchNormParameters& norm) {
  const int64_t channels = x.size(1);
  const int64_t inner = x.shape().product(2, x.rank());
  const Normalizer normalizer = normalizer_for(norm, channels, x.device());
  const Tensor scales({channels}, x.device());
  for_each(x.device(), channels, ChannelScale{normalizer, scales.data()});
  Tensor y(x.shape(), x.device());
  for_each_cell(x.device(), x.size(0), channels * inner,
                NormalizeElement{normalizer, scales.data(), x.data(), y.data(), channels, inner});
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
