#pragma once

#include "cli/command.h"

namespace onecu {

Command mix_command();

}  // namespace onecu
