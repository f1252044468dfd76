// A matrix of fp16 values on the GPU, as a layer chain stores them.
#pragma once

#include "backends/cuda/layer_chain/chain_args.h"
#include "core/tensor.h"

namespace onecu {

// Room for `count` values of any type. It is a Tensor, since the side stream keeps those alive.
template <class T>
struct Scratch {
  Scratch() = default;
  explicit Scratch(int64_t count)
      : storage({ceil_div(count * sizeof(T), sizeof(float))}, Device::kCuda) {}

  T* data() const { return reinterpret_cast<T*>(storage.data()); }

  Tensor storage;
};

struct HalfTable : Scratch<uint16_t> {
  static int stride_for(int64_t width) { return static_cast<int>(round_up(width, 16)); }

  HalfTable() = default;
  HalfTable(int64_t row_count, int64_t width)
      : Scratch(row_count * stride_for(width)), stride(stride_for(width)) {}

  cuda::layer_chain::Rows rows() const { return {data(), stride}; }

  int stride = 0;
};

}  // namespace onecu
