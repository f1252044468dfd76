#pragma once

#include "backends/cuda/point_mlp/training/point_argmax.h"

namespace onecu {
namespace cuda {

// For sm_90a. The keys must start at zero.
// With a `condition`, it does nothing if that points to 0.
void point_argmax_wgmma(const PointArgmaxArgs& args, const int* condition = nullptr);

}  // namespace cuda
}  // namespace onecu
