#pragma once

#include "graph/executor.h"

namespace onecu {

// For each cloud and global feature, the first of the cloud's points that gives that maximum:
// [clouds, width], on the host. `point_features` gives the values that the maxima are taken of.
// It runs in bounded memory, on finite points.
IndexTensor find_critical_points(const Executor& point_features, const Clouds& clouds);

}  // namespace onecu
