#pragma once

#include "cli/dump_target.h"

namespace onecu {

// `onecu dump --target training`: three steps of the optimizer `name` on a case's clouds. See
// docs/cli.md for the settings and the tensors.
DumpTarget training_target(const std::string& name, const Weights& weights,
                           const RunOptions& options);

}  // namespace onecu
