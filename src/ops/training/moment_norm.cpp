#include "ops/training/moment_norm.h"

#include "backends/reduce.h"
#include "ops/linear.h"

#if ONECU_WITH_CUDA
#include "backends/cuda/point_mlp/training/product_then_reduce.cuh"
#endif

namespace onecu {
namespace {

// A group is an output channel, and its rows are the inputs.
struct FoldChannel : Summing<2> {
  FoldChannel(const Affine& layer, const BatchNormParameters& norm, const FoldedBatch& batch)
      : Summing<2>{layer.in()},
        weight(layer.weight.data()),
        bias(layer.bias.data()),
        gamma(norm.weight.data()),
        input_mean(batch.input.mean.data()),
        spread(batch.spread.data()),
        folded(batch.weight.data()),
        inverse_deviation(batch.inverse_deviation.data()),
        running(RunningStatistics::of(norm)),
        points(batch.rows),
        eps(norm.eps) {}

  const float *weight, *bias, *gamma, *input_mean, *spread;
  float *folded, *inverse_deviation;
  RunningStatistics running;
  int64_t points;
  float eps;

  ONECU_HOST_DEVICE State load(int64_t c, int64_t j, int64_t /*column*/) const {
    const double w = weight[c * rows + j];
    return {{w * input_mean[j], w * spread[c * rows + j]}};
  }
  ONECU_HOST_DEVICE State store(int64_t c, int64_t /*column*/, State total) const {
    const float variance = relu(static_cast<float>(total.sums[1]));
    const float inverse = 1 / sqrtf(variance + eps);
    const float factor = gamma[c] * inverse;
    running.update(c, total.sums[0] + bias[c], variance, points);
    inverse_deviation[c] = inverse;
    return {{factor, 0}};
  }
  ONECU_HOST_DEVICE void apply(int64_t c, int64_t j, int64_t /*column*/, State factor) const {
    folded[c * rows + j] = static_cast<float>(factor.sums[0]) * weight[c * rows + j];
  }
};

// Also fills `pulls` [out, in + 1], whose transpose times the weight is the InputCorrection.
struct ChannelMomentGradient : Summing<1> {
  ChannelMomentGradient(const FoldedBatch& batch, const Moments& dy, const Tensor& layer_weight,
                        const BatchNormParameters& norm, const Tensor& weight_result,
                        const BatchNormGradients& norm_result, const Tensor& pull_result)
      : Summing<1>{layer_weight.size(1)},
        weight(layer_weight.data()),
        gamma(norm.weight.data()),
        spread(batch.spread.data()),
        inverse_deviation(batch.inverse_deviation.data()),
        dy_mean(dy.mean.data()),
        dy_covariance(dy.covariance.data()),
        weight_gradient(weight_result.data()),
        gamma_gradient(norm_result.weight.data()),
        beta_gradient(norm_result.bias.data()),
        pulls(pull_result.data()),
        points(static_cast<float>(batch.rows)) {}

  const float *weight, *gamma, *spread, *inverse_deviation, *dy_mean, *dy_covariance;
  float *weight_gradient, *gamma_gradient, *beta_gradient, *pulls;
  float points;

  ONECU_HOST_DEVICE State load(int64_t c, int64_t j, int64_t /*column*/) const {
    return {{static_cast<double>(weight[c * rows + j]) * dy_covariance[c * rows + j]}};
  }
  ONECU_HOST_DEVICE State store(int64_t c, int64_t /*column*/, State total) const {
    const float inverse = inverse_deviation[c];
    const float mean_dy = dy_mean[c];
    const float factor = gamma[c] * inverse;
    const float along_output = inverse * static_cast<float>(total.sums[0]);
    gamma_gradient[c] = points * along_output;
    beta_gradient[c] = points * mean_dy;
    pulls[c * (rows + 1) + rows] = -factor * mean_dy;
    return {{along_output * inverse}};
  }
  ONECU_HOST_DEVICE void apply(int64_t c, int64_t j, int64_t /*column*/, State state) const {
    const int64_t i = c * rows + j;
    const auto pull = static_cast<float>(state.sums[0]);
    const float factor = gamma[c] * inverse_deviation[c];
    const float w = weight[i];
    weight_gradient[i] = points * factor * (dy_covariance[i] - pull * spread[i]);
    pulls[c * (rows + 1) + j] = -factor * pull * w;
  }
};

}  // namespace

FoldedBatch fold_batch_statistics(const Affine& layer, const BatchNormParameters& norm,
                                  const Moments& input, int64_t rows) {
  const Device device = input.mean.device();
  layer.require_input("moment_norm", input.mean.elements(), device);
  norm.require_input(layer.out(), device);
  require(rows > 1, "batch_norm: training needs more than one value for each channel");
  FoldedBatch batch{
      Tensor(layer.weight.shape(), device), input, rows, {}, Tensor({layer.out()}, device)};
#if ONECU_WITH_CUDA
  if (device == Device::kCuda && layer.in() <= cuda::kMaxSquareWidth) {
    batch.spread = Tensor(layer.weight.shape(), device);
    cuda::product_then_reduce({layer.weight.data(), input.covariance.data(), batch.spread.data(),
                               static_cast<int>(layer.out()), static_cast<int>(layer.in())},
                              FoldChannel(layer, norm, batch));
    return batch;
  }
#endif
  batch.spread = linear_backward_input(layer.weight, input.covariance);
  reduce_and_apply(device, layer.out(), 1, FoldChannel(layer, norm, batch));
  return batch;
}

InputCorrection moment_norm_backward(const FoldedBatch& folded, const Moments& dy,
                                     const Tensor& layer_weight, const BatchNormParameters& norm,
                                     const Tensor& weight_gradient,
                                     const BatchNormGradients& norm_gradients,
                                     InputGradient input) {
  require_gradient_of("moment_norm", layer_weight, dy.covariance);
  require_gradient_of("moment_norm", layer_weight, weight_gradient);
  const Device device = layer_weight.device();
  const int64_t out = layer_weight.size(0);
  const int64_t in = layer_weight.size(1);
  const Tensor pulls({out, in + 1}, device);
  reduce_and_apply(device, out, 1,
                   ChannelMomentGradient(folded, dy, layer_weight, norm, weight_gradient,
                                         norm_gradients, pulls));
  if (input == InputGradient::kUnused) return {};
  const Tensor correction({in + 1, in}, device);
  linear_backward_weight(layer_weight, pulls, correction);
  return {correction.slice(0, in), correction.slice(in, 1).flatten()};
}

}  // namespace onecu
