#include "ops/fill.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct FillElement {
  float* x;
  float value;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { x[i] = value; }
};

struct IdentityElement {
  float* x;
  int64_t rows, columns;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    x[i] = i / columns % rows == i % columns ? 1.0F : 0.0F;
  }
};

}  // namespace

void fill(const Tensor& x, float value) {
  for_each(x.device(), x.elements(), FillElement{x.data(), value});
}

Tensor full(const Shape& shape, float value, Device device) {
  Tensor x(shape, device);
  fill(x, value);
  return x;
}

Tensor identity(const Shape& shape, Device device) {
  Tensor x(shape, device);
  for_each(device, x.elements(), IdentityElement{x.data(), shape[-2], shape[-1]});
  return x;
}

}  // namespace onecu
