#pragma once

#include "backends/half_conv_args.h"

namespace onecu {
namespace cuda {

// For sm_90a.
void conv2d_half_wgmma(const HalfConvArgs& args);

}  // namespace cuda
}  // namespace onecu
