#include "ops/points/pack.h"

#include <cmath>

#include "backends/cuda/head/gemm_bf16x3.h"
#include "backends/for_each.h"
#include "backends/head_functors.h"
#include "core/newest_arch.h"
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

template <class T>
struct InvertRowNorm {
  const T* packed;
  float* inverse_norms;
  PackLayout layout;

  ONECU_HOST_DEVICE void operator()(int64_t row) const {
    double sum = 0;  // The square of any float fits.
    for (int column = 0; column < layout.in; ++column) {
      const double w = static_cast<float>(packed[layout.index(static_cast<int>(row), column)]);
      sum += w * w;
    }
    inverse_norms[row] = static_cast<float>(1 / sqrt(sum));
  }
};

template <class T>
Tensor inverse_norms_as(const PackedTensor& packed, const PackLayout& layout) {
  Tensor norms({layout.out}, packed.device());
  for_each(packed.device(), layout.out,
           InvertRowNorm<T>{reinterpret_cast<const T*>(packed.data()), norms.data(), layout});
  return norms;
}

template <class T>
PackedTensor pack_as(const Tensor& weight, const PackLayout& layout) {
  const int64_t matrices = weight.shape().product(0, weight.rank() - 2);
  PackedTensor packed = packed_space(matrices, layout, weight.device());
  for_each(
      weight.device(), matrices * layout.elements(),
      PackElement<T>{weight.data(), reinterpret_cast<T*>(packed.data()),
                     static_cast<int>(weight.size(-2)), static_cast<int>(weight.size(-1)), layout});
  return packed;
}

}  // namespace

PackedTensor packed_space(int64_t matrices, const PackLayout& layout, Device device) {
  return {{matrices * layout.elements(), layout.is_half() ? 2 : 4}, device};
}

PackedTensor pack_weight(const Tensor& weight, const PackLayout& layout) {
  require(weight.size(-2) <= layout.out && weight.size(-1) <= layout.in, "pack: ", weight.shape(),
          " does not fit [", layout.out, ", ", layout.in, "]");
  if (layout.is_half()) ONECU_CUDA_ONLY(return pack_as<__half>(weight, layout));
  return pack_as<float>(weight, layout);
}

FoldKind fold_kind(const Tensor& weight, const Tensor& transforms, const PackLayout& layout) {
  require_same_device("transform", weight, transforms);
  const int64_t clouds = transforms.size(0), in = weight.size(1);
  if (!layout.is_half() && in >= 3 && transforms.shape() == Shape{clouds, 3, 3}) {
    return FoldKind::kTransform3x3;
  }
  const bool for_mma = layout.order == PackOrder::kSwizzled || layout.order == PackOrder::kLanes;
  const bool unpadded = weight.size(0) == layout.out && in == kNarrowWidth && layout.in == in;
  return for_mma && unpadded && clouds > 0 && transforms.shape() == Shape{clouds, in, in}
             ? FoldKind::kBf16x3
             : FoldKind::kOther;
}

PackedTensor pack_folded(const Tensor& weight, const Tensor& transforms, const PackLayout& layout) {
  const FoldKind kind = fold_kind(weight, transforms, layout);
  if (kind == FoldKind::kOther) return pack_weight(fold_transforms(weight, transforms), layout);
  const int64_t clouds = transforms.size(0);
  const int out = static_cast<int>(weight.size(0));
  const int in = static_cast<int>(weight.size(1));
  PackedTensor packed = packed_space(clouds, layout, weight.device());
  if (kind == FoldKind::kTransform3x3) {
    for_each_cell(weight.device(), clouds, layout.elements(),
                  PackTransformedElement{weight.data(), transforms.data(),
                                         reinterpret_cast<float*>(packed.data()), out, in, layout});
  } else {
    ONECU_SM80_ONLY(cuda::fold_bf16x3(weight.data(), transforms.data(), static_cast<int>(clouds),
                                      layout, packed.data()));
  }
  return packed;
}

Tensor inverse_row_norms(const PackedTensor& packed, const PackLayout& layout) {
  if (layout.is_half()) ONECU_CUDA_ONLY(return inverse_norms_as<__half>(packed, layout));
  return inverse_norms_as<float>(packed, layout);
}

Tensor pack_bias(const Tensor& bias, const PackLayout& layout) {
  Tensor padded = zeros({layout.out}, bias.device());
  padded.slice(0, bias.elements()).copy_from(bias);
  return padded;
}

}  // namespace onecu
