#pragma once

#include "cli/command.h"

namespace onecu {
namespace face {

Command crop_command();

}  // namespace face
}  // namespace onecu
