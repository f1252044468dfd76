// The command that times the network.
#pragma once

#include "cli/command.h"

namespace onecu {
namespace face {

Command bench_command();

}  // namespace face
}  // namespace onecu
