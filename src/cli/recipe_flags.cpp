#include "cli/recipe_flags.h"

#include "training/recipe_by_name.h"

namespace onecu {

std::vector<Flag> with_recipe_flags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {{"--epochs", "N", "default: 90"},
       {"--batch", "N", "clouds in a step, at least 2 (default: 64)"},
       {"--points", "N", "the points of each cloud in a step, or all (default: 1024, then more)"},
       {"--dense-share", "X",
        "the share of epochs, at the end, that use more points (default: 0.15; 0 with --points)"},
       {"--dense-points", "N",
        "the points of each cloud in the last epoch, or all (default: 8192)"},
       {"--optimizer", "adamw|adam|sgd", "default: adamw"},
       {"--lr", "X", "the highest rate (default: 0.003; adam 0.001; sgd 0.01)"},
       {"--weight-decay", "X", "default: 0.5; adam and sgd 0"},
       {"--momentum", "X", "for sgd (default: 0.9)"},
       {"--schedule", "cosine|step", "down to 0 (default), or times 0.7 every 20 epochs"},
       {"--warm-up", "X", "the share of the run over which the rate rises (default: 0.05)"},
       {"--dropout", "X", "the share of the head's values to drop (default: 0)"},
       {"--label-smoothing", "X", "default: 0.1"},
       {"--no-augment", "", "turn off every distortion below that is not given"},
       {"--point-dropout", "X", "drop up to this share of the points (default: 0)"},
       {"--warp", "X", "bend by up to X of a cloud's radius (default: 0.1)"},
       {"--stretch", "X", "stretch and shear by up to X (default: 0.1)"},
       {"--rotate", "DEGREES", "turn by up to so much, either way (default: 10)"},
       {"--axis", "x|y|z", "turn about this axis only"},
       {"--scale", "X", "grow or shrink by a factor of up to 1 + X (default: 0.1)"},
       {"--shift", "X", "move by up to X along each axis (default: 0)"},
       {"--jitter", "X", "add noise of this standard deviation (default: 0)"},
       {"--seed", "S", "default: 0"}});
  return flags;
}

Recipe read_recipe(const Arguments& arguments) {
  NamedSettings settings;
  for (const Flag& flag : with_recipe_flags({})) {
    if (arguments.has(flag.name)) settings[flag.name + 2] = arguments.text(flag.name);
  }
  return recipe_by_name(settings, "--");
}

}  // namespace onecu
