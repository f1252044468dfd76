// Pads, rounds and reorders parameters for a fused kernel.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "core/tensor.h"

namespace onecu {

using PackedTensor = TensorOf<uint8_t>;

// `weight` is [out, in], or [clouds, out, in] for one packed matrix after another.
PackedTensor pack_weight(const Tensor& weight, const PackLayout& layout);

// pack_weight(fold_transforms(weight, transforms), layout), in one step for the usual shapes.
PackedTensor pack_folded(const Tensor& weight, const Tensor& transforms, const PackLayout& layout);

Tensor pack_bias(const Tensor& bias, const PackLayout& layout);

}  // namespace onecu
