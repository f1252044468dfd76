// Pads, rounds and reorders parameters for a fused kernel.
#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"
#include "core/tensor.h"

namespace onecu {

using PackedTensor = TensorOf<uint8_t>;

// `weight` is [out, in], or [clouds, out, in] for one packed matrix after another.
PackedTensor pack_weight(const Tensor& weight, const PackLayout& layout);

Tensor pack_bias(const Tensor& bias, const PackLayout& layout);

}  // namespace onecu
