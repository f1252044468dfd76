#include "ops/points/cloud_mean.h"

#include "backends/for_each.h"
#include "backends/reduce.h"

namespace onecu {
namespace {

// Of the whole cloud, of which `segments` may show a part.
ONECU_HOST_DEVICE inline int64_t whole_cloud_size(const Segments& segments, int64_t cloud) {
  return segments.offsets[cloud + 1] - segments.offsets[cloud];
}

struct CloudMeanReducer {
  using State = double;
  Segments segments;
  const float* features;
  float* means;
  int64_t width;

  ONECU_HOST_DEVICE int64_t begin(int64_t cloud) const { return segments.begin(cloud); }
  ONECU_HOST_DEVICE int64_t end(int64_t cloud) const { return segments.end(cloud); }
  ONECU_HOST_DEVICE static State identity() { return 0; }
  ONECU_HOST_DEVICE State load(int64_t /*cloud*/, int64_t row, int64_t channel) const {
    return features[row * width + channel];
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return a + b; }
  ONECU_HOST_DEVICE void store(int64_t cloud, int64_t channel, State sum) const {
    means[cloud * width + channel] += static_cast<float>(sum / whole_cloud_size(segments, cloud));
  }
};

struct ShareAmongPoints {
  Segments segments;
  const float* dy;
  float* dx;
  int64_t width;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t channel) const {
    const int cloud = segments.find(row);
    dx[row * width + channel] = dy[cloud * width + channel] / whole_cloud_size(segments, cloud);
  }
};

}  // namespace

void add_to_cloud_mean(const Tensor& means, const Clouds& features) {
  require_same_device("cloud_mean", means, features);
  require(means.shape() == Shape{features.count(), features.channels()},
          "cloud_mean: ", means.shape(), " is not [", features.count(), " clouds, ",
          features.channels(), "]");
  reduce(features.device(), features.count(), features.channels(),
         CloudMeanReducer{features.segments(), features.points().data(), means.data(),
                          features.channels()});
}

Tensor cloud_mean_backward(const Clouds& clouds, const Tensor& dy) {
  require_same_device("cloud_mean", clouds, dy);
  require(dy.rank() == 2 && dy.size(0) == clouds.count(), "cloud_mean: gradient ", dy.shape(),
          " has no row for each of ", clouds.count(), " clouds");
  Tensor dx({clouds.rows(), dy.size(1)}, dy.device());
  for_each_cell(dy.device(), clouds.rows(), dy.size(1),
                ShareAmongPoints{clouds.segments(), dy.data(), dx.data(), dy.size(1)});
  return dx;
}

}  // namespace onecu
