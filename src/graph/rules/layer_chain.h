// Training: a run of layers on points or on their groups, with their BatchNorms, ReLUs and a
// dropout, in fp16 on Hopper. It also covers the concatenations, gathers, interpolations and
// expansions before the run, and a maximum over groups after it. docs/layer_chain.md explains it.
#pragma once

#include "graph/plan.h"

namespace onecu {

// It leaves a layer to moment_norm where that rule can run it in fp16.
Step layer_chain_rule(const Site& site);

}  // namespace onecu
