#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command dump_command();

}  // namespace onecu
