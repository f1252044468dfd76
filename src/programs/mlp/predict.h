#pragma once

#include "cli/command.h"

namespace onecu {

// Applies a saved model to a table.
Command predict_command();

}  // namespace onecu
