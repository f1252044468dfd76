// Training: a BatchNorm and the ReLU after it, as one kernel in each direction.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step batch_norm_relu_rule(const Site& site);

}  // namespace onecu
