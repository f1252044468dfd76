#include "ops/max_pool2d.h"

#include "backends/for_each.h"
#include "backends/implicit_gemm_args.h"
#include "ops/argmax_candidate.h"

namespace onecu {
namespace {

struct PoolRange {
  int first, end;
};

// One of a pooling's two directions in the plane.
struct PoolDirection {
  int input, output, window, padding;
  Divisor stride;

  ONECU_HOST_DEVICE PoolRange inputs_of(int place) const {
    const int start = place * stride.value() - padding;
    return {start < 0 ? 0 : start, window < input - start ? start + window : input};
  }
  ONECU_HOST_DEVICE PoolRange outputs_of(int place) const {
    const int padded = place + padding;
    const int end = stride.quotient(padded) + 1;
    return {padded < window ? 0 : stride.quotient(padded - window) + 1,
            end < output ? end : output};
  }
};

struct PoolPlanes {
  // `walked` is the shape that has a thread for each element.
  PoolPlanes(const Shape& input, const Shape& output, const Shape& walked, const Pooling& pooling)
      : elements{static_cast<int>(walked.elements()), Divisor(walked[2]), Divisor(walked[3])} {
    const auto direction = [&](int dim, int64_t Size2d::*part) {
      return PoolDirection{static_cast<int>(input[dim]), static_cast<int>(output[dim]),
                           static_cast<int>(pooling.window.*part),
                           static_cast<int>(pooling.sliding.padding.*part),
                           Divisor(pooling.sliding.stride.*part)};
    };
    down = direction(2, &Size2d::height);
    across = direction(3, &Size2d::width);
  }

  Axis elements;
  PoolDirection down, across;
};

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
