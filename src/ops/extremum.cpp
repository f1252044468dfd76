#include "ops/extremum.h"

#include "ops/sum.h"
#include "ops/zip.h"

namespace onecu {
namespace {

struct Greater {
  ONECU_HOST_DEVICE float operator()(float a, float b) const { return max_keeping_nan(a, b); }
};

struct Lesser {
  ONECU_HOST_DEVICE float operator()(float a, float b) const { return -max_keeping_nan(-a, -b); }
};

struct ShareIfGreater {
  ONECU_HOST_DEVICE float operator()(float a, float b) const {
    return a == b ? 0.5F : (a > b ? 1.0F : 0.0F);
  }
};

Tensor where_greater(const Tensor& a, const Tensor& b, const Tensor& dy) {
  return mul(dy, zipped("maximum", a, b, ShareIfGreater{}));
}

}  // namespace

Tensor maximum(const Tensor& a, const Tensor& b) { return zipped("maximum", a, b, Greater{}); }
Tensor minimum(const Tensor& a, const Tensor& b) { return zipped("minimum", a, b, Lesser{}); }

OperandGradients maximum_backward(const Tensor& a, const Tensor& b, const Tensor& dy) {
  return {sum_to(where_greater(a, b, dy), a.shape()), sum_to(where_greater(b, a, dy), b.shape())};
}

OperandGradients minimum_backward(const Tensor& a, const Tensor& b, const Tensor& dy) {
  return {sum_to(where_greater(b, a, dy), a.shape()), sum_to(where_greater(a, b, dy), b.shape())};
}

}  // namespace onecu
