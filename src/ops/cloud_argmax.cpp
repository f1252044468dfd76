#include "ops/cloud_argmax.h"

#include "backends/for_each.h"
#include "backends/reduce.h"
#include "ops/argmax_candidate.h"
#include "ops/fill.h"

namespace onecu {
namespace {

struct CloudArgmaxReducer {
  using State = ArgmaxCandidate;
  Segments segments;
  const float* features;
  float* values;
  int32_t* rows;
  int64_t width, first_row;

  ONECU_HOST_DEVICE int64_t begin(int64_t cloud) const { return segments.begin(cloud); }
  ONECU_HOST_DEVICE int64_t end(int64_t cloud) const { return segments.end(cloud); }
  ONECU_HOST_DEVICE static State identity() { return ArgmaxCandidate::none(); }
  ONECU_HOST_DEVICE State load(int64_t /*cloud*/, int64_t row, int64_t channel) const {
    return {features[row * width + channel], static_cast<int32_t>(first_row + row)};
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return ArgmaxCandidate::of(a, b); }
  ONECU_HOST_DEVICE void store(int64_t cloud, int64_t channel, State best) const {
    const int64_t i = cloud * width + channel;
    if (values[i] != -INFINITY) best = ArgmaxCandidate::of({values[i], rows[i]}, best);
    values[i] = best.value;
    rows[i] = best.index;
  }
};

struct ScatterToArgmax {
  const int32_t* argmax_rows;
  const float* dy;
  float* dx;
  int64_t width;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    dx[argmax_rows[i] * width + i % width] = dy[i];
  }
};

}  // namespace

CloudMaxima CloudMaxima::start(int64_t clouds, int64_t channels, Device device) {
  return {full({clouds, channels}, -INFINITY, device), IndexTensor({clouds, channels}, device)};
}

void raise_to_cloud_argmax(const CloudMaxima& maxima, const Clouds& features, int64_t first_row) {
  require_same_device("cloud_argmax", maxima.values, features);
  require(maxima.values.shape() == Shape{features.count(), features.channels()},
          "cloud_argmax: ", maxima.values.shape(), " is not [", features.count(), " clouds, ",
          features.channels(), "]");
  require(first_row + features.rows() < INT32_MAX, "cloud_argmax: the batch has too many points");
  reduce(features.device(), features.count(), features.channels(),
         CloudArgmaxReducer{features.segments(), features.points().data(), maxima.values.data(),
                            maxima.rows.data(), features.channels(), first_row});
}

Tensor cloud_max_backward(const IndexTensor& argmax_rows, const Tensor& dy, int64_t rows) {
  require_same_device("cloud_argmax", argmax_rows, dy);
  require(dy.rank() == 2 && dy.shape() == argmax_rows.shape(), "cloud_argmax: gradient ",
          dy.shape(), " does not match ", argmax_rows.shape());
  Tensor dx = zeros({rows, dy.size(1)}, dy.device());
  for_each(dy.device(), dy.elements(),
           ScatterToArgmax{argmax_rows.data(), dy.data(), dx.data(), dy.size(1)});
  return dx;
}

}  // namespace onecu
