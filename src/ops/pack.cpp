#include "ops/pack.h"

#include "backends/cuda/split_tf32_product.h"
#include "backends/for_each.h"
#include "ops/fill.h"
#include "ops/transform.h"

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

struct PackTurnedElement {
  const float *weight, *turns;  // [out, in] and [clouds, 3, 3]
  float* packed;
  int out, in;
  PackLayout layout;

  ONECU_HOST_DEVICE void operator()(int64_t cloud, int64_t within) const {
    const int row = static_cast<int>(within) / layout.in;
    const int column = static_cast<int>(within) % layout.in;
    float value = 0;
    if (row < out && column < 3) {
      for (int k = 0; k < 3; ++k) value += weight[row * in + k] * turns[cloud * 9 + column * 3 + k];
    } else if (row < out && column < in) {
      value = weight[row * in + column];
    }
    packed[cloud * layout.elements() + layout.index(row, column)] = value;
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

PackedTensor pack_folded(const Tensor& weight, const Tensor& transforms, const PackLayout& layout) {
  require_same_device("transform", weight, transforms);
  const int64_t clouds = transforms.size(0);
  const int out = static_cast<int>(weight.size(0));
  const int in = static_cast<int>(weight.size(1));
  if (!layout.is_half() && in >= 3 && transforms.shape() == Shape{clouds, 3, 3}) {
    PackedTensor packed({clouds * layout.elements(), sizeof(float)}, weight.device());
    for_each_cell(weight.device(), clouds, layout.elements(),
                  PackTurnedElement{weight.data(), transforms.data(),
                                    reinterpret_cast<float*>(packed.data()), out, in, layout});
    return packed;
  }
  const bool for_mma = layout.order == PackOrder::kSwizzled || layout.order == PackOrder::kLanes;
  if (for_mma && clouds > 0 && out == layout.out && in == kNarrowWidth && layout.in == in &&
      transforms.shape() == Shape{clouds, in, in}) {
    PackedTensor packed({clouds * layout.elements(), sizeof(uint16_t)}, weight.device());
    ONECU_CUDA_ONLY(cuda::split_tf32_pack(
        {weight.data(), transforms.data(), out, static_cast<int>(clouds * in), in}, layout,
        packed.data()));
    return packed;
  }
  return pack_weight(fold_transforms(weight, transforms), layout);
}

Tensor pack_bias(const Tensor& bias, const PackLayout& layout) {
  Tensor padded = zeros({layout.out}, bias.device());
  padded.slice(0, bias.elements()).copy_from(bias);
  return padded;
}

}  // namespace onecu
