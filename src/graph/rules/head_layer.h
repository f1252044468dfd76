// Training on Hopper: a layer with a row for each cloud, with the BatchNorm and ReLU or the
// identity that follows it, in one launch for each direction.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step head_layer_rule(const Site& site);

}  // namespace onecu
