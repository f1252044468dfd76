#pragma once

#include <cstdint>

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cpu {

// Gives the bits of point_mlp_max, for clouds from in_kd_order(). `inverse_norms` holds 1 / |w| for
// each channel of the last layer. Returns how many products of a point and a channel it made.
int64_t point_mlp_max_pruned(const PointMlpArgs& args, const float* inverse_norms);

}  // namespace cpu
}  // namespace onecu
