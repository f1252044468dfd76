// Scalar maths shared by host and device code.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/config.h"

namespace onecu {

ONECU_HOST_DEVICE constexpr int64_t ceil_div(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

ONECU_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t step) {
  return ceil_div(value, step) * step;
}

ONECU_HOST_DEVICE inline bool is_nan(float x) { return x != x; }

ONECU_HOST_DEVICE inline bool is_finite(float x) { return fabsf(x) < INFINITY; }

// Unlike fmaxf, these two pass a NaN on, as PyTorch does.
ONECU_HOST_DEVICE inline float max_keeping_nan(float a, float b) {
  return (a > b || is_nan(a)) ? a : b;
}

ONECU_HOST_DEVICE inline float relu(float x) { return x < 0.0F ? 0.0F : x; }

enum class Activation { kNone, kRelu };

ONECU_HOST_DEVICE inline float activate(Activation activation, float x) {
  return activation == Activation::kRelu ? relu(x) : x;
}

}  // namespace onecu
