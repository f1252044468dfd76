#pragma once

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cpu {

// See PointMlpArgs. Every layer is PackOrder::kGroups, in groups of kGroupRows.
void point_mlp_max(const PointMlpArgs& args);

}  // namespace cpu
}  // namespace onecu
