// The commands that use features.
#pragma once

#include "cli/command.h"

namespace onecu {
namespace face {

Command extract_command();
Command compare_command();
Command identify_command();
Command selftest_command();

}  // namespace face
}  // namespace onecu
