#pragma once

#include "cli/command.h"

namespace onecu {

Command infer_command();

}  // namespace onecu
