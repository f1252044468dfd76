#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command info_command();

}  // namespace onecu
