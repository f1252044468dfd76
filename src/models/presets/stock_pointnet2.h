#pragma once

#include <vector>

#include "models/presets/pointnet2.h"

namespace onecu {

// yanx27's six models and erikwijmans' four, as their authors configured them.
const std::vector<Pointnet2>& stock_pointnet2s();

}  // namespace onecu
