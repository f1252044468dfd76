#pragma once

#include <string>
#include <vector>

namespace lessons {

// Runs the ladders as the command line `words` asks. Throws if a rung is wrong.
void climb_all(const std::vector<std::string>& words);

}  // namespace lessons
