#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cuda {

constexpr int kWmmaWidthStep = 32;

// See PointMlpArgs. For sm_70 and up; the layers after the first are PackOrder::kBlocks16.
void point_mlp_max_wmma(const PointMlpArgs& args);

}  // namespace cuda
}  // namespace onecu
