#include "training/recipe_by_name.h"

#include <limits>
#include <sstream>
#include <utility>

namespace onecu {
namespace {

// Each setting is taken out as it is read, so what is left at the end is unknown. An absent one
// leaves its value alone. Recipe::check knows most of the ranges.
class SettingReader {
 public:
  SettingReader(NamedSettings settings, const char* dashes)
      : left_(std::move(settings)), dashes_(dashes) {}

  bool has(const char* name) const { return left_.count(name) != 0; }

  template <class Number>
  void number(const char* name, Number& value) {
    if (!has(name)) return;
    const std::string text = take(name);
    require(parses(text, value), dashes_, name, " must be a ",
            std::numeric_limits<Number>::is_integer ? "whole " : "", "number, not \"", text, "\"");
  }

  int64_t whole_number(const char* name, int64_t fallback, int64_t low, int64_t high) {
    if (!has(name)) return fallback;
    const std::string text = take(name);
    int64_t value = 0;
    require(parses(text, value) && value >= low && value <= high, dashes_, name,
            " must be a whole number from ", low, " to ", high, ", not \"", text, "\"");
    return value;
  }

  void point_count(const char* name, int64_t& value) {
    if (has(name) && left_[name] == "all") {
      take(name);
      value = kAllPoints;
    }
    value = whole_number(name, value, 1, std::numeric_limits<int32_t>::max());
  }

  // `choices` is a list such as "x|y|z".
  std::string choice(const char* name, const std::string& choices, const char* fallback) {
    if (!has(name)) return fallback;
    std::string text = take(name);
    require(text.find('|') == std::string::npos &&
                ("|" + choices + "|").find("|" + text + "|") != std::string::npos,
            dashes_, name, " must be one of ", choices, ", not \"", text, "\"");
    return text;
  }

  bool is_on(const char* name) {
    if (!has(name)) return false;
    require(take(name).empty(), dashes_, name, " takes no value");
    return true;
  }

  void require_all_read() const {
    if (!left_.empty()) fail("unknown setting \"", dashes_, left_.begin()->first, "\"");
  }

 private:
  template <class Number>
  static bool parses(const std::string& text, Number& value) {
    std::istringstream stream(text);
    return stream >> std::noskipws >> value && stream.eof();
  }

  std::string take(const char* name) {
    std::string text = left_[name];
    left_.erase(name);
    return text;
  }

  NamedSettings left_;
  const char* dashes_;
};

void read_augmentation(SettingReader& read, Augmentation& augmentation) {
  if (read.is_on("no-augment")) augmentation = {};
  read.number("point-dropout", augmentation.point_dropout);
  read.number("warp", augmentation.warp);
  read.number("stretch", augmentation.stretch);
  read.number("rotate", augmentation.rotation);
  read.number("scale", augmentation.scale);
  read.number("shift", augmentation.shift);
  read.number("jitter", augmentation.jitter);
  if (read.has("axis")) augmentation.axis = read.choice("axis", "x|y|z", "")[0] - 'x';
}

}  // namespace

Recipe recipe_by_name(NamedSettings settings, const char* dashes) {
  SettingReader read(std::move(settings), dashes);
  Recipe recipe;
  read.number("epochs", recipe.epochs);
  read.number("batch", recipe.batch);
  if (read.has("points") && !read.has("dense-points")) recipe.dense_share = 0;
  read.point_count("points", recipe.points);
  read.point_count("dense-points", recipe.dense_points);
  read.number("dense-share", recipe.dense_share);

  const std::string optimizer = read.choice("optimizer", "adamw|adam|sgd", "adamw");
  require(optimizer == "sgd" || !read.has("momentum"), dashes, "momentum does not go with ", dashes,
          "optimizer ", optimizer);
  recipe.optimizer = recipe_optimizer(optimizer_named(optimizer));
  read.number("lr", recipe.optimizer.rate);
  read.number("weight-decay", recipe.optimizer.weight_decay);
  read.number("momentum", recipe.optimizer.momentum);
  if (read.choice("schedule", "cosine|step", "cosine") == "step")
    recipe.schedule.kind = ScheduleKind::kStep;
  read.number("warm-up", recipe.schedule.warm_up);

  read.number("dropout", recipe.dropout);
  read.number("label-smoothing", recipe.label_smoothing);
  read_augmentation(read, recipe.augmentation);
  recipe.seed = read.whole_number("seed", 0, 0, std::numeric_limits<int64_t>::max());
  read.require_all_read();
  recipe.check();
  return recipe;
}

}  // namespace onecu
