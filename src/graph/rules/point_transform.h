// Training: each cloud's points times its matrix, in the form that the moment_norm steps take.
#pragma once

#include "graph/plan.h"

namespace onecu {

Step point_transform_rule(const Site& site);

}  // namespace onecu
