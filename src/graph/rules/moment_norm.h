// Training: a per-point layer with its BatchNorm and ReLU, worked out from the moments of its input
// and of its gradient. docs/training_kernels.md derives the formulas.
#pragma once

#include "graph/plan.h"

namespace onecu {

// It stores only the output after the ReLU.
Step moment_norm_rule(const Site& site);

// With the maximum over each cloud that follows. It stores nothing for the points, and its backward
// pass is sparse.
Step moment_norm_max_rule(const Site& site);

}  // namespace onecu
