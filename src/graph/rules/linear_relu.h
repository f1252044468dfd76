// Training: a linear layer with the ReLU after it in its epilogue.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step linear_relu_rule(const Site& site);

}  // namespace onecu
