#include "ops/one_hot.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct OneHotElement {
  const int32_t* labels;
  float* y;
  int64_t classes;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    y[i] = labels[i / classes] == i % classes ? 1.0F : 0.0F;
  }
};

}  // namespace

Tensor one_hot(const IndexTensor& labels, int64_t classes) {
  Tensor y(labels.shape().inserted(-1, classes), labels.device());
  for_each(y.device(), y.elements(), OneHotElement{labels.data(), y.data(), classes});
  return y;
}

}  // namespace onecu
