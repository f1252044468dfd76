#pragma once

#include "cli/command.h"

namespace onecu {

Command dump_command();

}  // namespace onecu
