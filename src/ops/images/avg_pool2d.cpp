#include "ops/images/avg_pool2d.h"

#include "backends/for_each.h"
#include "ops/images/pool_planes.h"

namespace onecu {
namespace {

// How much of a window lies on the padded image.
ONECU_HOST_DEVICE inline float padded_extent(const PoolDirection& direction, int place) {
  const int room = direction.input + 2 * direction.padding - place * direction.stride.value();
  return static_cast<float>(direction.window < room ? direction.window : room);
}

ONECU_HOST_DEVICE inline float window_area(const PoolPlanes& planes, int row, int column) {
  return padded_extent(planes.down, row) * padded_extent(planes.across, column);
}

struct WindowMean {
  PoolPlanes planes;
  const float* x;
  float* y;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const PlaneIndex at = planes.elements.split(i);
    const PoolRange rows = planes.down.inputs_of(at.y);
    const PoolRange columns = planes.across.inputs_of(at.x);
    double total = 0;
    for (int row = rows.first; row < rows.end; ++row) {
      const int first = (at.plane * planes.down.input + row) * planes.across.input;
      for (int column = columns.first; column < columns.end; ++column) total += x[first + column];
    }
    y[i] = static_cast<float>(total) / window_area(planes, at.y, at.x);
  }
};

struct WindowShares {
  PoolPlanes planes;
  const float* dy;
  float* dx;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const PlaneIndex at = planes.elements.split(i);
    const PoolRange rows = planes.down.outputs_of(at.y);
    const PoolRange columns = planes.across.outputs_of(at.x);
    float total = 0;
    for (int row = rows.first; row < rows.end; ++row) {
      const int first = (at.plane * planes.down.output + row) * planes.across.output;
      for (int column = columns.first; column < columns.end; ++column) {
        total += dy[first + column] / window_area(planes, row, column);
      }
    }
    dx[i] = total;
  }
};

}  // namespace

Tensor avg_pool2d(const Tensor& x, const Pooling& pooling) {
  Tensor y(max_pool2d_shape(x.shape(), pooling), x.device());
  for_each(x.device(), y.elements(),
           WindowMean{PoolPlanes(x.shape(), y.shape(), y.shape(), pooling), x.data(), y.data()});
  return y;
}

Tensor avg_pool2d_backward(const Shape& input, const Tensor& dy, const Pooling& pooling) {
  require(dy.shape() == max_pool2d_shape(input, pooling), "avg_pool2d: gradient ", dy.shape(),
          " does not suit input ", input);
  Tensor dx(input, dy.device());
  for_each(dy.device(), dx.elements(),
           WindowShares{PoolPlanes(input, dy.shape(), input, pooling), dy.data(), dx.data()});
  return dx;
}

}  // namespace onecu
