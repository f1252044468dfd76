// Small commands on the trainer's files.
#pragma once

#include "cli/command.h"

namespace onecu {

Command init_command();
Command show_command();

}  // namespace onecu
