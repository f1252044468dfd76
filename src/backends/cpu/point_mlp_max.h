#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/point_mlp_args.h"

namespace onecu {
namespace cpu {

// See PointMlpArgs. Every layer is PackOrder::kGroups, in groups of kGroupRows.
void point_mlp_max(const PointMlpArgs& args);

// Calls visit(cloud, begin, end) for each cloud's part of the `rows` rows from `first_row`.
template <class Visit>
void for_each_run(const Segments& segments, int64_t first_row, int64_t rows, const Visit& visit) {
  const int64_t last_end = std::min(segments.rows, first_row + rows);
  for (int64_t row = first_row; row < last_end;) {
    const int cloud = segments.find(row);
    const int64_t end = std::min(last_end, segments.end(cloud));
    visit(cloud, row, end);
    row = end;
  }
}

}  // namespace cpu
}  // namespace onecu
