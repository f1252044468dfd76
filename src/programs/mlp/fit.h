#pragma once

#include "cli/command.h"

namespace onecu {

// Trains a model on a table.
Command fit_command();

}  // namespace onecu
