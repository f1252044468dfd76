// Inference: a convolution, or a per-sample linear layer, as one implicit GEMM with fp16 operands.
// Its prologue takes in a constant's addition, a crop and padding, and its epilogue BatchNorms,
// channel maps and a ReLU. Such steps pass their images on in fp16.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step half_conv_rule(const Site& site);

}  // namespace onecu
