#pragma once

#include "graph/plan.h"

namespace onecu {

// On a GPU, it puts the kernel of conv_fire_pool.h in the place of those three nodes.
Step conv_fire_pool_rule(const Site& site);

inline Rules spiking_rules() { return {conv_fire_pool_rule}; }

}  // namespace onecu
