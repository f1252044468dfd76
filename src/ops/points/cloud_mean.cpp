#include "ops/points/cloud_mean.h"

#include "backends/for_each.h"
#include "backends/reduce.h"

namespace onecu {
namespace {

enum class CloudTotal { kSum, kMean };

// A mean is over the whole cloud, of which `segments` may show a part.
ONECU_HOST_DEVICE inline int64_t cloud_divisor(CloudTotal total, const Segments& segments,
                                               int64_t cloud) {
  return total == CloudTotal::kMean ? segments.offsets[cloud + 1] - segments.offsets[cloud] : 1;
}

struct CloudTotalReducer {
  using State = double;
  CloudTotal total;
  Segments segments;
  const float* features;
  float* totals;
  int64_t width;

  ONECU_HOST_DEVICE int64_t begin(int64_t cloud) const { return segments.begin(cloud); }
  ONECU_HOST_DEVICE int64_t end(int64_t cloud) const { return segments.end(cloud); }
  ONECU_HOST_DEVICE static State identity() { return 0; }
  ONECU_HOST_DEVICE State load(int64_t /*cloud*/, int64_t row, int64_t channel) const {
    return features[row * width + channel];
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return a + b; }
  ONECU_HOST_DEVICE void store(int64_t cloud, int64_t channel, State sum) const {
    totals[cloud * width + channel] +=
        static_cast<float>(sum / cloud_divisor(total, segments, cloud));
  }
};

struct ShareAmongPoints {
  CloudTotal total;
  Segments segments;
  const float* dy;
  float* dx;
  int64_t width;

  ONECU_HOST_DEVICE void operator()(int64_t row, int64_t channel) const {
    const int cloud = segments.find(row);
    dx[row * width + channel] = dy[cloud * width + channel] / cloud_divisor(total, segments, cloud);
  }
};

void add_to_cloud_total(CloudTotal total, const Tensor& totals, const Clouds& features) {
  require_same_device("cloud_mean", totals, features);
  require(totals.shape() == Shape{features.count(), features.channels()},
          "cloud_mean: ", totals.shape(), " is not [", features.count(), " clouds, ",
          features.channels(), "]");
  reduce(features.device(), features.count(), features.channels(),
         CloudTotalReducer{total, features.segments(), features.points().data(), totals.data(),
                           features.channels()});
}

Tensor share_among_points(CloudTotal total, const Clouds& clouds, const Tensor& rows) {
  require_same_device("cloud_mean", clouds, rows);
  require(rows.rank() == 2 && rows.size(0) == clouds.count(), "cloud_mean: ", rows.shape(),
          " has no row for each of ", clouds.count(), " clouds");
  Tensor shares({clouds.rows(), rows.size(1)}, rows.device());
  for_each_cell(
      rows.device(), clouds.rows(), rows.size(1),
      ShareAmongPoints{total, clouds.segments(), rows.data(), shares.data(), rows.size(1)});
  return shares;
}

}  // namespace

void add_to_cloud_mean(const Tensor& means, const Clouds& features) {
  add_to_cloud_total(CloudTotal::kMean, means, features);
}

Tensor cloud_mean_backward(const Clouds& clouds, const Tensor& dy) {
  return share_among_points(CloudTotal::kMean, clouds, dy);
}

void add_to_cloud_sum(const Tensor& sums, const Clouds& features) {
  add_to_cloud_total(CloudTotal::kSum, sums, features);
}

Tensor repeat_for_points(const Clouds& clouds, const Tensor& rows) {
  return share_among_points(CloudTotal::kSum, clouds, rows);
}

}  // namespace onecu
