#pragma once

#include "backends/search_args.h"

namespace onecu {
namespace cuda {

void farthest_points(const Coordinates& points, int64_t rows, int count, int32_t* indices);

}  // namespace cuda
}  // namespace onecu
