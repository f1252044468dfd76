#pragma once

#include "cli/command.h"

namespace onecu {

Command bench_command();

}  // namespace onecu
