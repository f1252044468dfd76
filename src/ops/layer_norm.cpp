#include "ops/layer_norm.h"

#include "backends/reduce.h"

namespace onecu {
namespace {

constexpr int64_t kChannelsPerThread = 8;

// In this reducer and the next, a group is a row of the matrix and its "rows" are the channels.
struct NormalizeRow : Summing<2> {
  const float *x, *weight, *bias;
  float *y, *statistics;
  float epsilon;

  ONECU_HOST_DEVICE State load(int64_t row, int64_t channel, int64_t /*column*/) const {
    const double value = x[row * rows + channel];
    return {{value, value * value}};
  }
  ONECU_HOST_DEVICE State store(int64_t row, int64_t /*column*/, State total) const {
    const double mean = total.sums[0] / rows;
    const double variance = total.sums[1] / rows - mean * mean;
    const double scale = 1 / sqrt((variance < 0 ? 0 : variance) + epsilon);
    statistics[2 * row] = static_cast<float>(mean);
    statistics[2 * row + 1] = static_cast<float>(scale);
    return {{mean, scale}};
  }
  ONECU_HOST_DEVICE void apply(int64_t row, int64_t channel, int64_t /*column*/, State of) const {
    const int64_t i = row * rows + channel;
    y[i] = static_cast<float>((x[i] - of.sums[0]) * of.sums[1]) * weight[channel] + bias[channel];
  }
};

struct StandardScores {
  const float *x, *statistics;
  int64_t channels;

  ONECU_HOST_DEVICE float at(int64_t row, int64_t channel) const {
    return (x[row * channels + channel] - statistics[2 * row]) * statistics[2 * row + 1];
  }
};

struct RowGradient : Summing<2> {
  StandardScores scores;
  const float *dy, *weight;
  float* dx;

  ONECU_HOST_DEVICE State load(int64_t row, int64_t channel, int64_t /*column*/) const {
    const float gradient = dy[row * rows + channel] * weight[channel];
    return {{gradient, gradient * scores.at(row, channel)}};
  }
  ONECU_HOST_DEVICE State store(int64_t /*row*/, int64_t /*column*/, State total) const {
    return {{total.sums[0] / rows, total.sums[1] / rows}};
  }
  ONECU_HOST_DEVICE void apply(int64_t row, int64_t channel, int64_t /*column*/, State mean) const {
    const int64_t i = row * rows + channel;
    const auto shared = static_cast<float>(mean.sums[0] + mean.sums[1] * scores.at(row, channel));
    dx[i] = (dy[i] * weight[channel] - shared) * scores.statistics[2 * row + 1];
  }
};

struct LayerNormParameterGradients : Summing<2> {
  StandardScores scores;
  const float* dy;
  float *weight, *bias;

  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t row, int64_t channel) const {
    const float gradient = dy[row * scores.channels + channel];
    return {{gradient * scores.at(row, channel), gradient}};
  }
  ONECU_HOST_DEVICE void store(int64_t /*group*/, int64_t channel, State total) const {
    weight[channel] = static_cast<float>(total.sums[0]);
    bias[channel] = static_cast<float>(total.sums[1]);
  }
};

template <class Reducer>
void reduce_each_row(const Tensor& x, Reducer reducer) {
  reducer.rows = x.size(1);
  reduce<ThenApply>(x.device(), x.size(0), 1, reducer, ceil_div(x.size(1), kChannelsPerThread));
}

}  // namespace

NormalizedRows layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          float epsilon) {
  require_same_device("layer_norm", x, weight);
  require(x.rank() == 2 && weight.shape() == Shape{x.size(1)} && bias.shape() == weight.shape(),
          "layer_norm: input ", x.shape(), " does not suit weight ", weight.shape(), " and bias ",
          bias.shape());
  NormalizedRows result{Tensor(x.shape(), x.device()), x, Tensor({x.size(0), 2}, x.device())};
  NormalizeRow reducer{};
  reducer.x = x.data(), reducer.weight = weight.data(), reducer.bias = bias.data();
  reducer.y = result.y.data(), reducer.statistics = result.statistics.data();
  reducer.epsilon = epsilon;
  reduce_each_row(x, reducer);
  return result;
}

Tensor layer_norm_backward(const NormalizedRows& forward, const Tensor& dy, const Tensor& weight,
                           const Tensor& weight_gradient, const Tensor& bias_gradient) {
  const Tensor& x = forward.x;
  require_gradient_of("layer_norm", x, dy);
  require_gradient_of("layer_norm", weight, weight_gradient);
  require_gradient_of("layer_norm", weight, bias_gradient);
  const StandardScores scores{x.data(), forward.statistics.data(), x.size(1)};

  LayerNormParameterGradients parameters{};
  parameters.rows = x.size(0), parameters.scores = scores, parameters.dy = dy.data();
  parameters.weight = weight_gradient.data(), parameters.bias = bias_gradient.data();
  reduce(x.device(), 1, x.size(1), parameters, x.size(0));

  Tensor dx(x.shape(), x.device());
  RowGradient input{};
  input.scores = scores, input.dy = dy.data(), input.weight = weight.data(), input.dx = dx.data();
  reduce_each_row(x, input);
  return dx;
}

}  // namespace onecu
