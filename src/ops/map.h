// Applies a scalar functor to every element. With CUDA on, nvcc must compile its users.
#pragma once

#include "backends/for_each.h"
#include "core/tensor.h"

namespace onecu {

template <class Function>
struct MapElement {
  const float* x;
  float* y;
  Function function;

  ONECU_HOST_DEVICE void operator()(int64_t i) const { y[i] = function(x[i]); }
};

template <class Function>
void map_in_place(const Tensor& x, Function function) {
  for_each(x.device(), x.elements(), MapElement<Function>{x.data(), x.data(), function});
}

template <class Function>
Tensor mapped(const Tensor& x, Function function) {
  Tensor y(x.shape(), x.device());
  for_each(x.device(), x.elements(), MapElement<Function>{x.data(), y.data(), function});
  return y;
}

}  // namespace onecu
