#pragma once

#include "programs/cli/command.h"

namespace onecu {

Command infer_command();

}  // namespace onecu
