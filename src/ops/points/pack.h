// Pads, rounds and reorders parameters for a fused kernel.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "core/tensor.h"

namespace onecu {

using PackedTensor = TensorOf<uint8_t>;

PackedTensor packed_space(int64_t matrices, const PackLayout& layout, Device device);

// `weight` is [out, in], or [clouds, out, in] for one packed matrix after another.
PackedTensor pack_weight(const Tensor& weight, const PackLayout& layout);

// The usual shapes: xyz transformed before the fp32 first layer, and 64 features before an mma.sync
// or wgmma layer.
enum class FoldKind { kTransform3x3, kBf16x3, kOther };
FoldKind fold_kind(const Tensor& weight, const Tensor& transforms, const PackLayout& layout);

// pack_weight(fold_transforms(weight, transforms), layout), in one step for the usual shapes.
PackedTensor pack_folded(const Tensor& weight, const Tensor& transforms, const PackLayout& layout);

// 1 / the length of each row of one packed matrix.
Tensor inverse_row_norms(const PackedTensor& packed, const PackLayout& layout);

Tensor pack_bias(const Tensor& bias, const PackLayout& layout);

}  // namespace onecu
