#include "ops/dropout.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct DropElement {
  const float* x;
  float* y;
  float probability;
  RandomKey key;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    y[i] = key.uniform(i) < probability ? 0.0F : x[i] / (1 - probability);
  }
};

}  // namespace

Tensor dropout(const Tensor& x, float probability, RandomKey key) {
  require(probability >= 0 && probability <= 1, "dropout: ", probability, " is not a probability");
  Tensor y(x.shape(), x.device());
  for_each(x.device(), x.elements(), DropElement{x.data(), y.data(), probability, key});
  return y;
}

}  // namespace onecu
