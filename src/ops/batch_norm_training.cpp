#include "ops/batch_norm_training.h"

#include "backends/reduce_in_parts.h"

namespace onecu {
namespace {

// Each channel's values, in [outer, channels, inner], as rows.
struct ChannelRows : Summing<2> {
  int64_t channels, inner;

  static ChannelRows of(const Tensor& x) {
    ChannelRows layout{};
    layout.channels = x.size(1);
    layout.inner = x.shape().product(2, x.rank());
    layout.rows = x.size(0) * layout.inner;
    return layout;
  }

  ONECU_HOST_DEVICE int64_t index(int64_t row, int64_t c) const {
    return inner == 1 ? row * channels + c : (row / inner * channels + c) * inner + row % inner;
  }
};

struct NormalizeChannel : ChannelRows {
  NormalizeChannel(const NormalizedBatch& batch, const BatchNormParameters& norm)
      : ChannelRows(of(batch.x)),
        x(batch.x.data()),
        weight(norm.weight.data()),
        bias(norm.bias.data()),
        y(batch.y.data()),
        statistics(batch.statistics.data()),
        running(RunningStatistics::of(norm)),
        eps(norm.eps),
        activation(batch.activation) {}

  const float *x, *weight, *bias;
  float *y, *statistics;
  RunningStatistics running;
  float eps;
  Activation activation;

  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t row, int64_t c) const {
    const double value = x[index(row, c)];
    return {{value, value * value}};
  }
  ONECU_HOST_DEVICE State store(int64_t /*group*/, int64_t c, State total) const {
    const double mean = total.sums[0] / static_cast<double>(rows);
    const double spread = total.sums[1] / static_cast<double>(rows) - mean * mean;
    const double variance = spread < 0 ? 0 : spread;
    running.update(c, mean, variance, rows);
    statistics[c] = static_cast<float>(mean);
    statistics[channels + c] = 1 / sqrtf(static_cast<float>(variance) + eps);
    return {{statistics[c], statistics[channels + c] * weight[c]}};
  }
  ONECU_HOST_DEVICE void apply(int64_t /*group*/, int64_t row, int64_t c, State map) const {
    const int64_t i = index(row, c);
    const float centred = x[i] - static_cast<float>(map.sums[0]);
    y[i] = activate(activation, centred * static_cast<float>(map.sums[1]) + bias[c]);
  }
};

struct ChannelGradient : ChannelRows {
  ChannelGradient(const NormalizedBatch& batch, const Tensor& from_above, const Tensor& result,
                  const BatchNormParameters& norm, const BatchNormGradients& gradients)
      : ChannelRows(of(batch.x)),
        x(batch.x.data()),
        relu_output(batch.activation == Activation::kRelu ? batch.y.data() : nullptr),
        dy(from_above.data()),
        statistics(batch.statistics.data()),
        weight(norm.weight.data()),
        dx(result.data()),
        weight_gradient(gradients.weight.data()),
        bias_gradient(gradients.bias.data()) {}

  const float *x, *relu_output, *dy, *statistics, *weight;
  float *dx, *weight_gradient, *bias_gradient;

  ONECU_HOST_DEVICE double gradient(int64_t i) const {
    return relu_output != nullptr && relu_output[i] <= 0 ? 0.0F : dy[i];
  }
  ONECU_HOST_DEVICE double normalized(int64_t i, int64_t c) const {
    return (x[i] - statistics[c]) * statistics[channels + c];
  }

  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t row, int64_t c) const {
    const int64_t i = index(row, c);
    return {{gradient(i), gradient(i) * normalized(i, c)}};
  }
  ONECU_HOST_DEVICE State store(int64_t /*group*/, int64_t c, State total) const {
    bias_gradient[c] = static_cast<float>(total.sums[0]);
    weight_gradient[c] = static_cast<float>(total.sums[1]);
    return {{total.sums[0] / static_cast<double>(rows), total.sums[1] / static_cast<double>(rows)}};
  }
  ONECU_HOST_DEVICE void apply(int64_t /*group*/, int64_t row, int64_t c, State means) const {
    const int64_t i = index(row, c);
    const double rest = gradient(i) - means.sums[0] - normalized(i, c) * means.sums[1];
    dx[i] = static_cast<float>(rest) * weight[c] * statistics[channels + c];
  }
};

}  // namespace

NormalizedBatch batch_norm_training(const Tensor& x, const BatchNormParameters& norm,
                                    Activation then) {
  const int64_t channels = x.size(1);
  norm.require_input(channels, x.device());
  require(ChannelRows::of(x).rows > 1, "batch_norm: training needs more than one value for each ",
          "channel, and the input is ", x.shape());
  NormalizedBatch batch{Tensor(x.shape(), x.device()), x, Tensor({2, channels}, x.device()), then};
  const NormalizeChannel reducer(batch, norm);
  reduce_in_parts<ThenApply>(x.device(), reducer.rows, channels, reducer);
  return batch;
}

Tensor batch_norm_backward(const NormalizedBatch& forward, const Tensor& dy,
                           const BatchNormParameters& norm, const BatchNormGradients& gradients) {
  require_gradient_of("batch_norm", forward.x, dy);
  require_gradient_of("batch_norm", norm.weight, gradients.weight);
  require_gradient_of("batch_norm", norm.bias, gradients.bias);
  Tensor dx(dy.shape(), dy.device());
  const ChannelGradient reducer(forward, dy, dx, norm, gradients);
  reduce_in_parts<ThenApply>(dy.device(), reducer.rows, dy.size(1), reducer);
  return dx;
}

}  // namespace onecu
