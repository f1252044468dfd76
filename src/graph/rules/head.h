// Inference: a chain of dense blocks with a row for each cloud, and the add_identity or log_softmax
// that ends it. With mma.sync it runs on tensor cores, and for a few clouds in one launch with the
// steps around it; see ops/points/head_queue.h.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step head_rule(const Site& site);

}  // namespace onecu
