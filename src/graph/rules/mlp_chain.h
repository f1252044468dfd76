#pragma once

#include "graph/plan.h"

namespace onecu {

// For inference with wgmma: a chain of layers of any depth on the rows of a tall matrix, with the
// maximum after it, if there is one. chain_pattern.h says what the chain may hold.
Step mlp_chain_rule(const Site& site);

}  // namespace onecu
