#pragma once

#include "graph/plan.h"

namespace onecu {

// Farthest point sampling of points that were themselves sampled so picks the first of them, since
// it starts at the same point and breaks ties the same way. So only a network's first level
// searches.
Step sampled_prefix_rule(const Site& site);

}  // namespace onecu
