#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command mix_command();

}  // namespace onecu
