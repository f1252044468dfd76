#include "ops/cloud_max.h"

#include "backends/for_each.h"
#include "backends/reduce.h"

namespace onecu {
namespace {

struct CloudMaxReducer {
  using State = float;
  Segments segments;
  const float* features;
  float* maxima;
  int64_t width;

  ONECU_HOST_DEVICE int64_t begin(int64_t cloud) const { return segments.begin(cloud); }
  ONECU_HOST_DEVICE int64_t end(int64_t cloud) const { return segments.end(cloud); }
  ONECU_HOST_DEVICE static State identity() { return -INFINITY; }
  ONECU_HOST_DEVICE State load(int64_t /*cloud*/, int64_t row, int64_t channel) const {
    const float value = features[row * width + channel];
    return is_finite(value) ? value : NAN;
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return max_keeping_nan(a, b); }
  ONECU_HOST_DEVICE void store(int64_t cloud, int64_t channel, State maximum) const {
    maxima[cloud * width + channel] = combine(maxima[cloud * width + channel], maximum);
  }
};

struct MarkNotFinite {
  Segments segments;
  const float* points;
  float* maxima;
  int64_t channels, width;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    if (!is_finite(points[i])) maxima[segments.find(i / channels) * width] = NAN;
  }
};

}  // namespace

void raise_to_cloud_max(const Tensor& maxima, const Clouds& features) {
  require_same_device("cloud_max", maxima, features);
  require(maxima.shape() == Shape{features.count(), features.channels()},
          "cloud_max: ", maxima.shape(), " is not [", features.count(), " clouds, ",
          features.channels(), "]");
  reduce(maxima.device(), features.count(), features.channels(),
         CloudMaxReducer{features.segments(), features.points().data(), maxima.data(),
                         features.channels()});
}

void mark_clouds_not_finite(const Tensor& maxima, const Clouds& clouds) {
  require_same_device("cloud_max", maxima, clouds);
  require(maxima.rank() == 2 && maxima.size(0) == clouds.count() && maxima.size(1) > 0,
          "cloud_max: ", maxima.shape(), " has no row for each of ", clouds.count(), " clouds");
  for_each(maxima.device(), clouds.points().elements(),
           MarkNotFinite{clouds.segments(), clouds.points().data(), maxima.data(),
                         clouds.channels(), maxima.size(1)});
}

}  // namespace onecu
