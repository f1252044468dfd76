// The fp16 convolution on tensor cores.
#pragma once

#include "backends/half_conv_args.h"

namespace onecu {
namespace cuda {

// For sm_90a.
void conv2d_half_wgmma(const HalfConvArgs& args);

// For sm_70 and later.
void conv2d_half_wmma(const HalfConvArgs& args);

}  // namespace cuda
}  // namespace onecu
