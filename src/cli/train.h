#pragma once

#include "cli/command.h"

namespace onecu {

Command train_command();

}  // namespace onecu
