#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command pack_command();

}  // namespace onecu
