#pragma once

#include "backends/search_args.h"

namespace onecu {
namespace cpu {

void farthest_points(const Coordinates& points, int count, int32_t* indices);
void ball_query(const SearchArgs& args, float squared_radius);
void nearest_neighbours(const SearchArgs& args);
// `args.sums` starts as zeros.
void scatter_rows(const ScatterArgs& args);

}  // namespace cpu
}  // namespace onecu
