#pragma once

#include "cli/command.h"

namespace onecu {
namespace face {

Command plan_command();

}  // namespace face
}  // namespace onecu
