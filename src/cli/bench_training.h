#pragma once

#include "cli/run_options.h"

namespace onecu {

// `onecu bench --train`: times whole steps (drawing the batch, both passes and AdamW) on random
// clouds, and prints the result.
void bench_training(const Arguments& arguments, const RunOptions& options, int64_t repeats);

}  // namespace onecu
