// Inference: a per-point dense block of any width on tensor cores, with the maximum over each cloud
// if that follows. Such steps pass their activations on in fp16.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step half_linear_rule(const Site& site);

}  // namespace onecu
