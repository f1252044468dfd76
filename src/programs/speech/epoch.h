#pragma once

#include <string>
#include <vector>

namespace onecu {

// What a run of BPtrain does with these key=value words: one epoch, a save, and cross-validation.
void run_epoch(const std::vector<std::string>& words);

}  // namespace onecu
