#pragma once

#include <string>

#include "graph/plan.h"

namespace onecu {

// For each step: its kernel and precision, the layers that it covers, and why a faster rule did not
// apply.
std::string to_text(const Plan& plan);

}  // namespace onecu
