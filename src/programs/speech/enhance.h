#pragma once

#include "cli/command.h"

namespace onecu {

Command enhance_command();

}  // namespace onecu
