#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command train_command();

}  // namespace onecu
