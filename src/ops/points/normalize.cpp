#include "ops/points/normalize.h"

#include <cmath>

#include "backends/for_each.h"
#include "backends/reduce.h"

namespace onecu {
namespace {

// The points of a batch, and each cloud's ball: its centre, then its radius.
template <class T>
struct CloudBalls {
  Segments segments;
  const T* points;
  int64_t channels;
  double* balls;

  ONECU_HOST_DEVICE int64_t begin(int64_t cloud) const { return segments.begin(cloud); }
  ONECU_HOST_DEVICE int64_t end(int64_t cloud) const { return segments.end(cloud); }
  // Relative to the first point, the mean of identical points is exact.
  ONECU_HOST_DEVICE double shifted(int64_t cloud, int64_t row, int64_t axis) const {
    return static_cast<double>(points[row * channels + axis]) -
           points[begin(cloud) * channels + axis];
  }
  ONECU_HOST_DEVICE double centred(int64_t cloud, int64_t row, int64_t axis) const {
    return shifted(cloud, row, axis) - balls[4 * cloud + axis];
  }
};

template <class T>
struct BallCentre : CloudBalls<T> {
  using State = double;
  explicit BallCentre(const CloudBalls<T>& clouds) : CloudBalls<T>(clouds) {}

  ONECU_HOST_DEVICE static State identity() { return 0; }
  ONECU_HOST_DEVICE State load(int64_t cloud, int64_t row, int64_t axis) const {
    return this->shifted(cloud, row, axis);
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return a + b; }
  ONECU_HOST_DEVICE void store(int64_t cloud, int64_t axis, State total) const {
    this->balls[4 * cloud + axis] = total / (this->end(cloud) - this->begin(cloud));
  }
};

template <class T>
struct BallRadius : CloudBalls<T> {
  using State = double;
  explicit BallRadius(const CloudBalls<T>& clouds) : CloudBalls<T>(clouds) {}

  ONECU_HOST_DEVICE static State identity() { return 0; }
  ONECU_HOST_DEVICE State load(int64_t cloud, int64_t row, int64_t /*column*/) const {
    return hypot(hypot(this->centred(cloud, row, 0), this->centred(cloud, row, 1)),
                 this->centred(cloud, row, 2));
  }
  ONECU_HOST_DEVICE static State combine(State a, State b) { return a > b ? a : b; }
  ONECU_HOST_DEVICE void store(int64_t cloud, int64_t /*column*/, State radius) const {
    this->balls[4 * cloud + 3] = radius > 0 ? radius : 1;
  }
};

template <class T>
struct ScaleToBall {
  CloudBalls<T> clouds;
  float* target;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t cloud = clouds.segments.find(row);
    for (int64_t column = 0; column < clouds.channels; ++column) {
      const int64_t i = row * clouds.channels + column;
      target[i] = column < 3 ? clouds.centred(cloud, row, column) / clouds.balls[4 * cloud + 3]
                             : clouds.points[i];
    }
  }
};

template <class T>
void normalize_points(const Clouds& target, const TensorOf<T>& source) {
  require_same_device("normalize", target, source);
  require(source.shape() == target.points().shape() && target.channels() >= 3,
          "normalize: ", source.shape(), " is not ", target.points().shape(),
          " with at least x, y and z");
  const Device device = target.device();
  const TensorOf<double> balls({target.count(), 4}, device);
  const CloudBalls<T> clouds{target.segments(), source.data(), target.channels(), balls.data()};
  reduce(device, target.count(), 3, BallCentre<T>(clouds));
  reduce(device, target.count(), 1, BallRadius<T>(clouds));
  for_each(device, target.rows(), ScaleToBall<T>{clouds, target.points().data()});
}

}  // namespace

void normalize_into(const Clouds& target, const Tensor& source) {
  normalize_points(target, source);
}

void normalize_into(const Clouds& target, const TensorOf<double>& source) {
  normalize_points(target, source);
}

}  // namespace onecu
