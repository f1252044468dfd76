// The flags that several of onecu-mlp's commands take.
#pragma once

#include <string>
#include <vector>

#include "programs/cli/command.h"
#include "training/mlp_trainer.h"

namespace onecu {

constexpr Flag kMlpDeviceFlag{"--device", "cpu|cuda", "default: the GPU if it is usable"};
constexpr Flag kMlpMathFlag{"--math", "fp32|tf32|plain", "of a step on the GPU (default: fp32)"};
constexpr Flag kMlpBatchFlag{"--batch", "N", "rows in a step (default: 1024)"};
constexpr Flag kMlpHiddenFlag{"--hidden", "A,B",
                              "the hidden layers' widths, or none (default: 256,256,256)"};

Device mlp_device(const Arguments& arguments);
// Says so if the CPU was not asked for, but is all there is.
void note_mlp_fallback(const Arguments& arguments);
MlpMath mlp_math(const Arguments& arguments);
int64_t mlp_batch(const Arguments& arguments);
MlpWidths mlp_widths(const Arguments& arguments, int64_t inputs, int64_t outputs);

std::vector<std::string> split_at_commas(const std::string& list);

}  // namespace onecu
