#include "ops/clamp.h"

#include "ops/map.h"

namespace onecu {
namespace {

struct Clamped {
  float lower, upper;

  ONECU_HOST_DEVICE float operator()(float x) const {
    return max_keeping_nan(x > upper ? upper : x, lower);
  }
};

}  // namespace

Tensor clamp(const Tensor& x, float lower, float upper) { return mapped(x, Clamped{lower, upper}); }

}  // namespace onecu
