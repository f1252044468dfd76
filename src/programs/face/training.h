#pragma once

#include "cli/command.h"

namespace onecu {
namespace face {

Command train_command();

}  // namespace face
}  // namespace onecu
