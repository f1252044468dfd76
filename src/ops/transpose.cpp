#include "ops/transpose.h"

#include <utility>

#include "backends/for_each.h"
#include "ops/strided_index.h"

namespace onecu {
namespace {

struct GatherElement {
  const float* x;
  float* y;
  StridedIndex index;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { y[i] = x[index(i)]; }
};

}  // namespace

Tensor transpose(const Tensor& x, int first_dim, int second_dim) {
  const int first = x.shape().resolve(first_dim);
  const int second = x.shape().resolve(second_dim);
  StridedIndex index = StridedIndex::broadcast(x.shape(), x.shape());
  std::swap(index.sizes[first], index.sizes[second]);
  std::swap(index.strides[first], index.strides[second]);
  Tensor y(x.shape().resized(first, x.size(second)).resized(second, x.size(first)), x.device());
  for_each(x.device(), y.elements(), GatherElement{x.data(), y.data(), index});
  return y;
}

}  // namespace onecu
