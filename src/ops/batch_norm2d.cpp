// Each direction is three steps: sums over parts of each channel, their totals, and a pass over
// the elements. A Pass gives an element's two terms, and says what becomes of the totals.
#include "ops/batch_norm2d.h"

#include "backends/for_each.h"
#include "backends/implicit_gemm_args.h"
#include "backends/reduce.h"
#include "ops/images/window.h"

namespace onecu {
namespace {

using PlaneSums = Summing<2>::State;

// A group is one part of one channel.
template <class Pass>
struct SumChannelPart : Summing<2> {
  Pass pass;
  Divisor channels, plane;
  int64_t part_rows;
  PlaneSums* parts;

  ONECU_HOST_DEVICE int64_t begin(int64_t group) const {
    return channels.quotient(group) * part_rows;
  }
  ONECU_HOST_DEVICE int64_t end(int64_t group) const {
    return begin(group) + part_rows < rows ? begin(group) + part_rows : rows;
  }
  ONECU_HOST_DEVICE State load(int64_t group, int64_t row, int64_t /*column*/) const {
    const int c = group - channels.quotient(group) * channels.value();
    const int planes_skipped = plane.quotient(row) * (channels.value() - 1) + c;
    return pass.terms(planes_skipped * plane.value() + static_cast<int>(row), c);
  }
  ONECU_HOST_DEVICE void store(int64_t group, int64_t /*column*/, State total) const {
    parts[group] = total;
  }
};

template <class Pass>
struct SumChannelParts : Summing<2> {
  Pass pass;
  const PlaneSums* parts;
  int64_t channels, count;

  ONECU_HOST_DEVICE State load(int64_t /*group*/, int64_t part, int64_t c) const {
    return parts[part * channels + c];
  }
  ONECU_HOST_DEVICE void store(int64_t /*group*/, int64_t c, State total) const {
    pass.conclude(c, total.sums[0], total.sums[1], count);
  }
};

template <class Pass>
struct ApplyToPlanes {
  Pass pass;
  Axis elements;  // As (image, channel, pixel).

  ONECU_HOST_DEVICE void operator()(int64_t i) const { pass.apply(i, elements.split(i).y); }
};

template <class Pass>
void pass_over_channels(const Tensor& x, const Pass& pass) {
  constexpr int64_t kPartRows = 8192;
  const int64_t channels = x.size(1);
  const Divisor plane(x.size(2) * x.size(3));
  const int64_t rows = x.elements() / channels;
  const TensorOf<PlaneSums> parts({ceil_div(rows, kPartRows), channels}, x.device());
  SumChannelPart<Pass> first;
  first.rows = rows, first.pass = pass, first.channels = Divisor(channels), first.plane = plane;
  first.part_rows = ceil_div(rows, parts.size(0)), first.parts = parts.data();
  reduce(x.device(), parts.elements(), 1, first, first.part_rows);
  SumChannelParts<Pass> second;
  second.rows = parts.size(0), second.pass = pass, second.parts = parts.data();
  second.channels = channels, second.count = rows;
  reduce(x.device(), 1, channels, second, second.rows);
  for_each(x.device(), x.elements(),
           ApplyToPlanes<Pass>{pass, {static_cast<int>(x.elements()), Divisor(channels), plane}});
}

struct NormalizePlanes {
  const float *x, *weight, *bias;
  float *y, *means, *scales;
  RunningStatistics running;
  float eps;
  Activation activation;

  ONECU_HOST_DEVICE PlaneSums terms(int i, int /*c*/) const {
    const double value = x[i];
    return {{value, value * value}};
  }
  ONECU_HOST_DEVICE void conclude(int c, double sum, double squares, int64_t count) const {
    const double mean = sum / static_cast<double>(count);
    const double spread = squares / static_cast<double>(count) - mean * mean;
    const double variance = spread < 0 ? 0 : spread;
    running.update(c, mean, variance, count);
    means[c] = static_cast<float>(mean);
    scales[c] = 1 / sqrtf(static_cast<float>(variance) + eps);
  }
  ONECU_HOST_DEVICE void apply(int i, int c) const {
    y[i] = activate(activation, (x[i] - means[c]) * (scales[c] * weight[c]) + bias[c]);
  }
};

struct PlaneGradients {
  const float *x, *relu_output, *dy, *means, *scales, *weight;
  float *dx, *weight_gradient, *bias_gradient;
  float share;  // Of one element in its channel.

  ONECU_HOST_DEVICE float arriving(int i) const {
    const float gradient = dy[i];
    return relu_output != nullptr && relu_output[i] <= 0 ? 0.0F : gradient;
  }
  ONECU_HOST_DEVICE float normalized(int i, int c) const { return (x[i] - means[c]) * scales[c]; }

  ONECU_HOST_DEVICE PlaneSums terms(int i, int c) const {
    const double gradient = arriving(i);
    return {{gradient, gradient * normalized(i, c)}};
  }
  ONECU_HOST_DEVICE void conclude(int c, double sum, double products, int64_t /*count*/) const {
    bias_gradient[c] = static_cast<float>(sum);
    weight_gradient[c] = static_cast<float>(products);
  }
  ONECU_HOST_DEVICE void apply(int i, int c) const {
    const float shared = (bias_gradient[c] + normalized(i, c) * weight_gradient[c]) * share;
    dx[i] = (arriving(i) - shared) * weight[c] * scales[c];
  }
};

}  // namespace

NormalizedBatch batch_norm2d_training(const Tensor& x, const BatchNormParameters& norm,
                                      Activation then) {
  padded_size("batch_norm2d", x.shape(), {});
  const int64_t channels = x.size(1);
  norm.require_input(channels, x.device());
  require(x.elements() > channels, "batch_norm2d: training needs more than one value for each ",
          "channel, and the input is ", x.shape());
  NormalizedBatch batch{Tensor(x.shape(), x.device()), x, Tensor({2, channels}, x.device()), then};
  pass_over_channels(x,
                     NormalizePlanes{x.data(), norm.weight.data(), norm.bias.data(), batch.y.data(),
                                     batch.statistics.data(), batch.statistics.data() + channels,
                                     RunningStatistics::of(norm), norm.eps, then});
  return batch;
}

Tensor batch_norm2d_backward(const NormalizedBatch& forward, const Tensor& dy,
                             const BatchNormParameters& norm, const BatchNormGradients& gradients) {
  require_gradient_of("batch_norm2d", forward.x, dy);
  require_gradient_of("batch_norm2d", norm.weight, gradients.weight);
  require_gradient_of("batch_norm2d", norm.bias, gradients.bias);
  const int64_t channels = dy.size(1);
  const float* statistics = forward.statistics.data();
  Tensor dx(dy.shape(), dy.device());
  pass_over_channels(
      dy, PlaneGradients{forward.x.data(),
                         forward.activation == Activation::kRelu ? forward.y.data() : nullptr,
                         dy.data(), statistics, statistics + channels, norm.weight.data(),
                         dx.data(), gradients.weight.data(), gradients.bias.data(),
                         static_cast<float>(channels) / static_cast<float>(dy.elements())});
  return dx;
}

}  // namespace onecu
