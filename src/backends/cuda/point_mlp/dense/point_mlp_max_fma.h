#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cuda {

constexpr int kFmaGroup = 128;
constexpr int kFmaInputStep = 8;

// See PointMlpArgs. For any card and any widths; every layer is PackOrder::kGroups.
void point_mlp_max_fma(const PointMlpArgs& args);

}  // namespace cuda
}  // namespace onecu
