#pragma once

#include "graph/plan.h"

namespace onecu {

// A linear layer commutes with gathering and with interpolation. So the part of a layer that reads
// such rows runs once on each source row, of which there are far fewer, and its results are
// gathered or interpolated. For inference, in fp32.
Step linear_before_gather_rule(const Site& site);

}  // namespace onecu
