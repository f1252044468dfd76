#include "cli/recipe_flags.h"

#include <limits>
#include <sstream>

namespace onecu {
namespace {

// Leaves `value` alone if the flag is absent. Recipe::check knows the ranges.
template <class Number>
void read_setting(const Arguments& arguments, const char* flag, Number& value) {
  if (!arguments.has(flag)) return;
  std::istringstream text(arguments.text(flag));
  const bool is_number = text >> std::noskipws >> value && text.eof();
  require(is_number, flag, " must be a ", std::numeric_limits<Number>::is_integer ? "whole " : "",
          "number, not \"", arguments.text(flag), "\"");
}

void read_point_count(const Arguments& arguments, const char* flag, int64_t& value) {
  if (arguments.text_or(flag, "") == "all") {
    value = kAllPoints;
  } else {
    value = arguments.integer_or(flag, value, 1, std::numeric_limits<int32_t>::max());
  }
}

void read_augmentation(const Arguments& arguments, Augmentation& augmentation) {
  if (arguments.has("--no-augment")) augmentation = {};
  read_setting(arguments, "--point-dropout", augmentation.point_dropout);
  read_setting(arguments, "--warp", augmentation.warp);
  read_setting(arguments, "--stretch", augmentation.stretch);
  read_setting(arguments, "--rotate", augmentation.rotation);
  read_setting(arguments, "--scale", augmentation.scale);
  read_setting(arguments, "--shift", augmentation.shift);
  read_setting(arguments, "--jitter", augmentation.jitter);
  if (arguments.has("--axis")) augmentation.axis = arguments.text("--axis")[0] - 'x';
}

}  // namespace

std::vector<Flag> with_recipe_flags(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {{"--epochs", "N", "default: 90"},
       {"--batch", "N", "clouds in a step, at least 2 (default: 64)"},
       {"--points", "N", "of each cloud in every step, or all (default: 1024, then more)"},
       {"--dense-share", "X", "the last epochs, which take more (default: 0.15; 0 with --points)"},
       {"--dense-points", "N", "how many they end with, or all (default: 8192)"},
       {"--optimizer", "adamw|adam|sgd", "default: adamw"},
       {"--lr", "X", "the highest rate (default: 0.003; adam 0.001; sgd 0.01)"},
       {"--weight-decay", "X", "default: 0.5; adam and sgd 0"},
       {"--momentum", "X", "for sgd (default: 0.9)"},
       {"--schedule", "cosine|step", "down to 0 (default), or times 0.7 every 20 epochs"},
       {"--warm-up", "X", "the share of the run over which the rate rises (default: 0.05)"},
       {"--dropout", "X", "in the head (default: 0)"},
       {"--label-smoothing", "X", "default: 0.1"},
       {"--no-augment", "", "turn off those of the next eight that are not given"},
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
  Recipe recipe;
  read_setting(arguments, "--epochs", recipe.epochs);
  read_setting(arguments, "--batch", recipe.batch);
  read_point_count(arguments, "--points", recipe.points);
  read_point_count(arguments, "--dense-points", recipe.dense_points);
  if (arguments.has("--points") && !arguments.has("--dense-points")) recipe.dense_share = 0;
  read_setting(arguments, "--dense-share", recipe.dense_share);

  const std::string optimizer = arguments.text_or("--optimizer", "adamw");
  if (optimizer != "sgd") arguments.forbid({"--momentum"}, "--optimizer " + optimizer);
  recipe.optimizer = recipe_optimizer(optimizer_named(optimizer));
  read_setting(arguments, "--lr", recipe.optimizer.rate);
  read_setting(arguments, "--weight-decay", recipe.optimizer.weight_decay);
  read_setting(arguments, "--momentum", recipe.optimizer.momentum);
  if (arguments.text_or("--schedule", "") == "step") recipe.schedule.kind = ScheduleKind::kStep;
  read_setting(arguments, "--warm-up", recipe.schedule.warm_up);

  read_setting(arguments, "--dropout", recipe.dropout);
  read_setting(arguments, "--label-smoothing", recipe.label_smoothing);
  read_augmentation(arguments, recipe.augmentation);
  recipe.seed = arguments.integer_or("--seed", 0, 0, std::numeric_limits<int64_t>::max());
  recipe.check();
  return recipe;
}

}  // namespace onecu
