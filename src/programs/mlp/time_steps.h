#pragma once

#include "cli/command.h"

namespace onecu {

// Times training steps, for bench/mlp.py.
Command time_steps_command();

}  // namespace onecu
