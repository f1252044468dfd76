#pragma once

#include "cli/command.h"

namespace onecu {

Command info_command();

}  // namespace onecu
