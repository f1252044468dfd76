#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command enhance_command();

}  // namespace onecu
