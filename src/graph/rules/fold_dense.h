// Inference: a linear layer, its BatchNorm and its ReLU as one fp32 product.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step fold_dense_rule(const Site& site);

}  // namespace onecu
