// Which inputs each window of a pooling covers, and which windows cover each input.
#pragma once

#include "backends/implicit_gemm_args.h"
#include "ops/max_pool2d.h"

namespace onecu {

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

}  // namespace onecu
