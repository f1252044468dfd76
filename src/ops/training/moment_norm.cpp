#include "ops/training/moment_norm.h"

#include <utility>

#include "backends/moment_gradient.h"
#include "ops/linear.h"

#if ONECU_WITH_CUDA
#include "backends/cuda/point_mlp/training/product_then_reduce.cuh"
#include "backends/cuda/ptx/prefetch.cuh"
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

#if ONECU_WITH_CUDA
  __device__ void prefetch(int c) const {
    const float* const vectors[] = {bias, gamma, running.mean, running.variance};
    for (const float* vector : vectors) ptx::prefetch_to_l2(vector + c);
  }
#endif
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

MomentNormBackward::MomentNormBackward(FoldedBatch folded, Tensor layer_weight, Tensor gamma,
                                       Tensor weight_gradient, BatchNormGradients norm_gradients)
    : folded_(std::move(folded)),
      weight_(std::move(layer_weight)),
      gamma_(std::move(gamma)),
      weight_gradient_(std::move(weight_gradient)),
      norm_gradients_(std::move(norm_gradients)),
      pulls_({weight_.size(0), weight_.size(1) + 1}, weight_.device()) {
  require_gradient_of("moment_norm", weight_, weight_gradient_);
}

ChannelMomentGradient MomentNormBackward::reducer(const Moments& dy) const {
  require_gradient_of("moment_norm", weight_, dy.covariance);
  ChannelMomentGradient channels{};
  channels.rows = weight_.size(1);
  channels.weight = weight_.data();
  channels.gamma = gamma_.data();
  channels.spread = folded_.spread.data();
  channels.inverse_deviation = folded_.inverse_deviation.data();
  channels.dy_mean = dy.mean.data();
  channels.dy_covariance = dy.covariance.data();
  channels.weight_gradient = weight_gradient_.data();
  channels.gamma_gradient = norm_gradients_.weight.data();
  channels.beta_gradient = norm_gradients_.bias.data();
  channels.pulls = pulls_.data();
  channels.points = static_cast<float>(folded_.rows);
  return channels;
}

void MomentNormBackward::write_gradients(const Moments& dy) const {
  reduce_and_apply(weight_.device(), weight_.size(0), 1, reducer(dy));
}

InputCorrection MomentNormBackward::correction() const {
  const int64_t in = weight_.size(1);
  const Tensor both({in + 1, in}, weight_.device());
  linear_backward_weight(weight_, pulls_, both);
  return {both.slice(0, in), folded_.input.mean, both.slice(in, 1).flatten()};
}

}  // namespace onecu
