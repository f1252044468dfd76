// Training: an MLP's whole step on squared error, optimizer included, in a few tensor-core kernels.
// docs/mlp_kernels.md explains them.
#pragma once

#include "graph/plan.h"

namespace onecu {

// Each operand is split, and keeps about 20 bits.
Step mlp_step_rule(const Site& site);
// Each operand is rounded to 11 bits.
Step mlp_step_tf32_rule(const Site& site);

}  // namespace onecu
