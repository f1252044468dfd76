#include "ops/relu.h"

#include "ops/map.h"

namespace onecu {
namespace {

struct Rectify {
  ONECU_HOST_DEVICE float operator()(float x) const { return rectify(x); }
};

}  // namespace

Tensor relu(const Tensor& x) { return mapped(x, Rectify{}); }

void relu_(const Tensor& x) { map_in_place(x, Rectify{}); }

}  // namespace onecu
