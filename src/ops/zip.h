// Applies a scalar functor to the elements of two tensors, which broadcast as in NumPy. With CUDA
// on, nvcc must compile its users.
#pragma once

#include <algorithm>

#include "backends/for_each.h"
#include "core/tensor.h"
#include "ops/strided_index.h"

namespace onecu {

template <class Function>
struct ZipElement {
  const float *a, *b;
  float* result;
  StridedIndex a_index, b_index;
  Function function;
  bool broadcasts;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    result[i] = broadcasts ? function(a[a_index(i)], b[b_index(i)]) : function(a[i], b[i]);
  }
};

inline Shape broadcast_shape(const char* op, const Tensor& a, const Tensor& b) {
  require_same_device(op, a, b);
  Shape result;
  for (int back = 1; back <= std::max(a.rank(), b.rank()); ++back) {
    const int64_t a_size = back <= a.rank() ? a.size(-back) : 1;
    const int64_t b_size = back <= b.rank() ? b.size(-back) : 1;
    require(a_size == b_size || a_size == 1 || b_size == 1, op, ": shapes ", a.shape(), " and ",
            b.shape(), " do not broadcast");
    result = result.inserted(0, a_size == 1 ? b_size : a_size);
  }
  return result;
}

template <class Function>
void zip_into(const Tensor& result, const Tensor& a, const Tensor& b, Function function) {
  for_each(result.device(), result.elements(),
           ZipElement<Function>{a.data(), b.data(), result.data(),
                                StridedIndex::broadcast(a.shape(), result.shape()),
                                StridedIndex::broadcast(b.shape(), result.shape()), function,
                                a.shape() != result.shape() || b.shape() != result.shape()});
}

template <class Function>
Tensor zipped(const char* op, const Tensor& a, const Tensor& b, Function function) {
  Tensor result(broadcast_shape(op, a, b), a.device());
  zip_into(result, a, b, function);
  return result;
}

}  // namespace onecu
