#include "ops/dropout.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct DropElement {
  const float* x;  // Null for ones.
  float* y;
  float probability;
  RandomKey key;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    y[i] = key.uniform(i) < probability ? 0.0F : (x != nullptr ? x[i] : 1.0F) / (1 - probability);
  }
};

void drop_into(const Tensor& y, const float* x, float probability, RandomKey key) {
  require(probability >= 0 && probability <= 1, "dropout: ", probability, " is not a probability");
  for_each(y.device(), y.elements(), DropElement{x, y.data(), probability, key});
}

}  // namespace

Tensor dropout(const Tensor& x, float probability, RandomKey key) {
  Tensor y(x.shape(), x.device());
  drop_into(y, x.data(), probability, key);
  return y;
}

void fill_dropout_mask(const Tensor& mask, float probability, RandomKey key) {
  drop_into(mask, nullptr, probability, key);
}

}  // namespace onecu
