// The scalar maths between two point passes, which runs either by for_each or in a head chain.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "core/scalar.h"

namespace onecu {

// Both steps preserve order, so they give the same result after the max as before it.
ONECU_HOST_DEVICE inline float finished_maximum(float maximum, float bias, Activation activation) {
  return is_finite(maximum) ? activate(activation, maximum + bias) : NAN;
}

struct PackTransformedElement {
  const float *weight, *transforms;  // [out, in] and [clouds, 3, 3]
  float* packed;
  int out, in;
  PackLayout layout;

  ONECU_HOST_DEVICE void operator()(int64_t cloud, int64_t within) const {
    const int row = static_cast<int>(within) / layout.in;
    const int column = static_cast<int>(within) % layout.in;
    float value = 0;
    if (row < out && column < 3) {
      for (int k = 0; k < 3; ++k) {
        value = fmaf(weight[row * in + k], transforms[cloud * 9 + column * 3 + k], value);
      }
    } else if (row < out && column < in) {
      value = weight[row * in + column];
    }
    packed[cloud * layout.elements() + layout.index(row, column)] = value;
  }
};

}  // namespace onecu
