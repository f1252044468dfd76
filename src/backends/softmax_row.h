#pragma once

#include <cstdint>

#include "core/scalar.h"

namespace onecu {

enum class SoftmaxOutput { kProbability, kLog };

// One thread a row: rows are class scores, and short. `output` may be `input`.
struct SoftmaxRow {
  const float* input;
  float* output;
  int64_t width;
  SoftmaxOutput kind;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    const float* x = input + row * width;
    float* y = output + row * width;
    float largest = -INFINITY;
    for (int64_t i = 0; i < width; ++i) largest = max_keeping_nan(largest, x[i]);
    float total = 0;
    for (int64_t i = 0; i < width; ++i) total += expf(x[i] - largest);
    const float log_total = logf(total);
    for (int64_t i = 0; i < width; ++i) {
      const float shifted = x[i] - largest;
      y[i] = kind == SoftmaxOutput::kLog ? shifted - log_total : expf(shifted) / total;
    }
  }
};

}  // namespace onecu
