#pragma once

#include "cli/command.h"

namespace onecu {

Command pack_command();

}  // namespace onecu
