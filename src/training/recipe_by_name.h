// Sets a recipe from named texts, for the command line and for Python alike.
#pragma once

#include <map>
#include <string>

#include "training/recipe.h"

namespace onecu {

// Such as {"lr", "0.01"}. The names are those of `onecu train`'s flags, and a switch has no text.
using NamedSettings = std::map<std::string, std::string>;

// Throws for an unknown name or a bad value. The message puts `dashes` before each name.
Recipe recipe_by_name(NamedSettings settings, const char* dashes);

}  // namespace onecu
