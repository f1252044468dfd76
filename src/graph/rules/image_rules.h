#pragma once

#include "graph/rules/batch_norm_relu.h"
#include "graph/rules/half_conv.h"
#include "graph/rules/half_pool.h"

namespace onecu {

// The fp16 path of networks on images. These rules apply whenever the target's options accept fp16.
// Without tensor cores they are only a slow check, so ask for fp32 there.
inline Rules image_inference_rules() { return {half_conv_rule, half_pool_rule}; }

inline Rules image_training_rules() { return {batch_norm_relu_rule}; }

}  // namespace onecu
