#pragma once

#include "backends/search_args.h"

namespace onecu {
namespace cuda {

// For `rows`, see SearchArgs.
void farthest_points(const Coordinates& points, int64_t point_count, int count, int32_t* indices,
                     int32_t* rows);

}  // namespace cuda
}  // namespace onecu
