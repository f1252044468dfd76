#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cuda {

constexpr int kFmaGroup = 128;
constexpr int kFmaInputStep = 8;

// See PointMlpArgs. For any card and any widths; every layer is PackOrder::kGroups.
void point_mlp_max_fma(const PointMlpArgs& args);
// Only for the clouds whose `wanted` is not 0.
void point_mlp_max_fma_where(const PointMlpArgs& args, const int* wanted);

}  // namespace cuda
}  // namespace onecu
