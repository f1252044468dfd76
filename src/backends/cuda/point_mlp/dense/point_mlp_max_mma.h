#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cuda {

constexpr int kMmaWidthStep = 32;

// See PointMlpArgs. From sm_80 on; the layers after the first are PackOrder::kLanes.
void point_mlp_max_mma(const PointMlpArgs& args);

}  // namespace cuda
}  // namespace onecu
