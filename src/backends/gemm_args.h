// The fp32 matrix product that both back ends provide.
#pragma once

#include <cstdint>

#include "core/scalar.h"

namespace onecu {

// Strides make a transpose, or one matrix shared by a whole batch, free.
template <class T>
struct MatrixView {
  T* data;
  int64_t row_stride;
  int64_t column_stride;
  int64_t batch_stride;

  ONECU_HOST_DEVICE T& at(int64_t batch, int64_t row, int64_t column) const {
    return data[batch * batch_stride + row * row_stride + column * column_stride];
  }
};

// With kFixed, a row's result is the same in any batch. With kFastest, the order of a sum may
// depend on the sizes; it is still the same in every run.
enum class SumOrder { kFixed, kFastest };

// c[m, n] = activation(a[m, k] b[k, n] + bias[n]), for each of `batches` matrices.
struct GemmArgs {
  int64_t batches, m, n, k;
  MatrixView<const float> a, b;
  MatrixView<float> c;
  const float* bias;  // May be null.
  Activation activation;

  ONECU_HOST_DEVICE void finish(int64_t batch, int64_t row, int64_t column, float sum) const {
    c.at(batch, row, column) = activate(activation, bias != nullptr ? sum + bias[column] : sum);
  }
};

}  // namespace onecu
