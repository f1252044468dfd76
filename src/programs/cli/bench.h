#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command bench_command();

}  // namespace onecu
