#include "ops/max_pool2d.h"

#include "backends/for_each.h"
#include "ops/argmax_candidate.h"
#include "ops/images/pool_planes.h"

namespace onecu {
namespace {

struct WindowMaximum {
  PoolPlanes planes;
  const float* x;
  float* y;
  int32_t* winners;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const PlaneIndex at = planes.elements.split(i);
    const PoolRange rows = planes.down.inputs_of(at.y);
    const PoolRange columns = planes.across.inputs_of(at.x);
    const float* plane = x + at.plane * planes.down.input * planes.across.input;
    ArgmaxCandidate best = ArgmaxCandidate::none();
    for (int row = rows.first; row < rows.end; ++row) {
      for (int column = columns.first; column < columns.end; ++column) {
        const int place = row * planes.across.input + column;
        best = ArgmaxCandidate::of(best, {plane[place], place});
      }
    }
    y[i] = best.value;
    winners[i] = best.index;
  }
};

// An input collects from the windows that it won, which needs no atomics.
struct WonGradients {
  PoolPlanes planes;
  const int32_t* winners;
  const float* dy;
  float* dx;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const PlaneIndex at = planes.elements.split(i);
    const PoolRange rows = planes.down.outputs_of(at.y);
    const PoolRange columns = planes.across.outputs_of(at.x);
    float total = 0;
    for (int row = rows.first; row < rows.end; ++row) {
      for (int column = columns.first; column < columns.end; ++column) {
        const int window = (at.plane * planes.down.output + row) * planes.across.output + column;
        if (winners[window] == at.y * planes.across.input + at.x) total += dy[window];
      }
    }
    dx[i] = total;
  }
};

}  // namespace

Shape max_pool2d_shape(const Shape& images, const Pooling& pooling) {
  const Size2d padded = padded_size("max_pool2d", images, pooling.sliding);
  const auto windows = [&](int64_t Size2d::*part) {
    const int64_t window = pooling.window.*part;
    const int64_t stride = pooling.sliding.stride.*part;
    const int64_t padding = pooling.sliding.padding.*part;
    require(window >= 1 && window <= kMostImageElements, "max_pool2d: the window cannot be ",
            pooling.window);
    require(2 * padding <= window, "max_pool2d: padding of ", pooling.sliding.padding,
            " is more than half a window of ", pooling.window);
    const int64_t room =
        padded.*part - window + (pooling.rounding == Rounding::kCeil ? stride - 1 : 0);
    require(room >= 0, "max_pool2d: a window of ", pooling.window, " does not fit in an image of ",
            padded);
    return std::min(room / stride + 1, ceil_div(padded.*part - padding, stride));
  };
  return {images[0], images[1], windows(&Size2d::height), windows(&Size2d::width)};
}

PooledImages max_pool2d(const Tensor& x, const Pooling& pooling) {
  const Shape shape = max_pool2d_shape(x.shape(), pooling);
  PooledImages pooled{Tensor(shape, x.device()), IndexTensor(shape, x.device()), x.shape()};
  for_each(x.device(), shape.elements(),
           WindowMaximum{PoolPlanes(x.shape(), shape, shape, pooling), x.data(), pooled.y.data(),
                         pooled.winners.data()});
  return pooled;
}

Tensor max_pool2d_backward(const PooledImages& forward, const Tensor& dy, const Pooling& pooling) {
  require_gradient_of("max_pool2d", forward.y, dy);
  Tensor dx(forward.input, dy.device());
  for_each(dy.device(), dx.elements(),
           WonGradients{PoolPlanes(dx.shape(), dy.shape(), dx.shape(), pooling),
                        forward.winners.data(), dy.data(), dx.data()});
  return dx;
}

}  // namespace onecu
