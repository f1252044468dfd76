#pragma once

#include "backends/cuda/point_mlp/training/point_argmax.h"

namespace onecu {
namespace cuda {

// For sm_90a. The keys must start at zero.
void point_argmax_wgmma(const PointArgmaxArgs& args);

}  // namespace cuda
}  // namespace onecu
