// The flags of `onecu train` that make up its recipe.
#pragma once

#include <vector>

#include "cli/command.h"
#include "training/recipe.h"

namespace onecu {

std::vector<Flag> with_recipe_flags(std::vector<Flag> flags);

// Throws if a value is out of range.
Recipe read_recipe(const Arguments& arguments);

}  // namespace onecu
