// Inference: a chain of dense blocks from the coordinates to a maximum over each cloud, as one
// kernel that stores no activation. BatchNorms and per-cloud transforms are folded into the
// weights, and on large clouds most of the last layer is pruned. Layers that several chains share
// are computed again in each.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step point_mlp_max_rule(const Site& site);

// For finding critical points: where the rule above would give an output of the plan, this one
// gives PointMlp::argmax_over in its place, if the target can. Its step is "point_mlp_argmax".
Step point_mlp_argmax_rule(const Site& site);

}  // namespace onecu
