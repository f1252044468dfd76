#pragma once

#include <cstdint>

#include "core/scalar.h"

namespace onecu {

// A candidate for a maximum. As in PyTorch, a NaN wins, and the first wins a tie.
struct ArgmaxCandidate {
  float value;
  int32_t index;

  ONECU_HOST_DEVICE static ArgmaxCandidate none() { return {-INFINITY, INT32_MAX}; }

  ONECU_HOST_DEVICE static ArgmaxCandidate of(ArgmaxCandidate a, ArgmaxCandidate b) {
    if (a.value > b.value) return a;
    if (a.value == b.value || (is_nan(a.value) && is_nan(b.value))) {
      return a.index < b.index ? a : b;
    }
    return is_nan(a.value) ? a : b;
  }
};

}  // namespace onecu
