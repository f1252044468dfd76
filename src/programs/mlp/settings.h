// The flags that several of onecu-mlp's commands take.
#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "training/mlp_training.h"

namespace onecu {

constexpr Flag kMlpMathFlag{"--math", "fp32|tf32|plain",
                            "a GPU step's operands keep 20, 11 or 24 bits (default: fp32)"};
constexpr Flag kMlpBatchFlag{"--batch", "N", "rows in a step (default: 1024)"};
constexpr Flag kMlpHiddenFlag{"--hidden", "A,B",
                              "the hidden layers' widths, or none (default: 256,256,256)"};

MlpMath mlp_math(const Arguments& arguments);
int64_t mlp_batch(const Arguments& arguments);
MlpWidths mlp_widths(const Arguments& arguments, int64_t inputs, int64_t outputs);

std::vector<std::string> split_at_commas(const std::string& list);

}  // namespace onecu
