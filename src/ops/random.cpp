#include "ops/random.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct UniformElement {
  float* x;
  float bound;
  RandomKey key;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { x[i] = (2 * key.uniform(i) - 1) * bound; }
};

float bound_for_fan(const Shape& shape, int64_t channels) {
  return sqrtf(6.0F / static_cast<float>(channels * shape.product(2, shape.rank())));
}

}  // namespace

Tensor uniform(const Shape& shape, float bound, RandomKey key, Device device) {
  Tensor x(shape, device);
  for_each(device, x.elements(), UniformElement{x.data(), bound, key});
  return x;
}

Tensor xavier_uniform(const Shape& shape, RandomKey key, Device device) {
  return uniform(shape, bound_for_fan(shape, shape[0] + shape[1]), key, device);
}

Tensor kaiming_uniform(const Shape& shape, RandomKey key, Device device) {
  return uniform(shape, bound_for_fan(shape, shape[1]), key, device);
}

}  // namespace onecu
