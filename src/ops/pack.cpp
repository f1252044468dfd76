#include "ops/pack.h"

#include "backends/for_each.h"
#include "ops/fill.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace onecu {
namespace {

template <class T>
struct PackElement {
  const float* weight;
  T* packed;
  int out, in;
  PackLayout layout;

  ONECU_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t matrix = i / layout.elements();
    const int within = static_cast<int>(i - matrix * layout.elements());
    const int row = within / layout.in;
    const int column = within % layout.in;
    const float value = row < out && column < in ? weight[(matrix * out + row) * in + column] : 0;
    packed[matrix * layout.elements() + layout.index(row, column)] = T(value);
  }
};

template <class T>
PackedTensor pack_as(const Tensor& weight, const PackLayout& layout) {
  const int64_t count = weight.shape().product(0, weight.rank() - 2) * layout.elements();
  PackedTensor packed({count, sizeof(T)}, weight.device());
  for_each(
      weight.device(), count,
      PackElement<T>{weight.data(), reinterpret_cast<T*>(packed.data()),
                     static_cast<int>(weight.size(-2)), static_cast<int>(weight.size(-1)), layout});
  return packed;
}

}  // namespace

PackedTensor pack_weight(const Tensor& weight, const PackLayout& layout) {
  require(weight.size(-2) <= layout.out && weight.size(-1) <= layout.in, "pack: ", weight.shape(),
          " does not fit [", layout.out, ", ", layout.in, "]");
  if (layout.is_half()) ONECU_CUDA_ONLY(return pack_as<__half>(weight, layout));
  return pack_as<float>(weight, layout);
}

Tensor pack_bias(const Tensor& bias, const PackLayout& layout) {
  Tensor padded = zeros({layout.out}, bias.device());
  padded.slice(0, bias.elements()).copy_from(bias);
  return padded;
}

}  // namespace onecu
