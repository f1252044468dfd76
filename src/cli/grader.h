// The course's inference program. docs/course.md has its contract.
#pragma once

#include <string>

#include "graph/plan.h"

namespace onecu {

// Prints "seconds:accuracy" on stdout, and nothing else.
void run_grader(const std::string& weights_folder, const Rules& rules);

}  // namespace onecu
