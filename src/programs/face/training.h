// The commands that make a model, and the crops to train it on.
#pragma once

#include "programs/cli/command.h"

namespace onecu {
namespace face {

Command crop_command();
Command train_command();

}  // namespace face
}  // namespace onecu
