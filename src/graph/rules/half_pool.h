// Inference: a max-pooling and its ReLU, on images that are in fp16 already.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step half_pool_rule(const Site& site);

}  // namespace onecu
