#include "training/recipe.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

namespace onecu {
namespace {

// Calls visit(name, value, lowest, highest) for each setting that is a plain number.
template <class Visit>
void for_each_number(const Recipe& recipe, const Visit& visit) {
  const OptimizerOptions& optimizer = recipe.optimizer;
  const Augmentation& augmentation = recipe.augmentation;
  visit("epochs", recipe.epochs, 1, 1e6);
  visit("batch", recipe.batch, 2, 32768);
  visit("dense-share", recipe.dense_share, 0, 1);
  visit("lr", optimizer.rate, 0, 1e30);
  visit("weight-decay", optimizer.weight_decay, 0, 1e3);
  visit("momentum", optimizer.momentum, 0, 1);
  visit("beta1", optimizer.beta1, 0, 0.999999);
  visit("beta2", optimizer.beta2, 0, 0.999999);
  visit("epsilon", optimizer.epsilon, 1e-30, 1);
  visit("warm-up", recipe.schedule.warm_up, 0, 1);
  visit("step-epochs", recipe.schedule.step_epochs, 1, 1e6);
  visit("step-factor", recipe.schedule.step_factor, 0, 1);
  visit("point-dropout", augmentation.point_dropout, 0, 1);
  visit("warp", augmentation.warp, 0, 1);
  visit("stretch", augmentation.stretch, 0, 1);
  visit("rotate", augmentation.rotation, 0, 180);
  visit("axis", augmentation.axis, -1, 2);
  visit("scale", augmentation.scale, 0, 100);
  visit("shift", augmentation.shift, 0, 1e9);
  visit("jitter", augmentation.jitter, 0, 1e9);
  visit("dropout", recipe.dropout, 0, 0.999);
  visit("label-smoothing", recipe.label_smoothing, 0, 1);
  visit("regulariser", recipe.regulariser, 0, 1e3);
}

std::string points_text(int64_t points) { return points == kAllPoints ? "all" : concat(points); }

// 0 before the dense epochs, and rising to 1 in the last of them.
double dense_progress(const Recipe& recipe, int64_t epoch) {
  const double left = static_cast<double>(recipe.epochs - 1 - epoch) / recipe.epochs;
  return left < recipe.dense_share ? 1 - left / recipe.dense_share : 0;
}

}  // namespace

OptimizerOptions recipe_optimizer(OptimizerKind kind) {
  OptimizerOptions options(kind);
  if (kind == OptimizerKind::kSgd) {
    options.rate = 0.01;
    options.momentum = 0.9;
  } else if (kind == OptimizerKind::kAdamW) {
    options.rate = 3e-3;
    options.weight_decay = 0.5;
  }
  return options;
}

Augmentation recipe_augmentation() {
  Augmentation augmentation;
  augmentation.warp = 0.1F;
  augmentation.stretch = 0.1F;
  augmentation.rotation = 10;
  augmentation.scale = 0.1F;
  return augmentation;
}

int64_t Recipe::points_in(int64_t epoch) const {
  if (dense_points <= points) return points;
  const auto most = static_cast<double>(dense_points);
  const double doublings = std::ceil(dense_progress(*this, epoch) * std::log2(most / points));
  const double size = points * std::exp2(doublings);
  return size < most ? static_cast<int64_t>(size) : dense_points;
}

Augmentation Recipe::augmentation_in(int64_t epoch) const {
  const auto strength = static_cast<float>(1 - dense_progress(*this, epoch));
  Augmentation faded = augmentation;
  faded.warp *= strength;
  faded.stretch *= strength;
  return faded;
}

void Recipe::check() const {
  require(batch != 1, "a batch of 1 cannot be trained: BatchNorm needs 2 clouds for a variance");
  require(points >= 1 && dense_points >= 1, "a sample needs at least 1 point");
  for_each_number(*this, [](const char* name, double value, double low, double high) {
    require(value >= low && value <= high, name, " must be from ", low, " to ", high, ", not ",
            value);
  });
}

std::map<std::string, std::string> Recipe::settings() const {
  std::map<std::string, std::string> texts{
      {"points", points_text(points)},
      {"dense-points", points_text(dense_points)},
      {"optimizer", to_string(optimizer.kind)},
      {"schedule", schedule.kind == ScheduleKind::kStep ? "step" : "cosine"},
      {"seed", concat(seed)}};
  for_each_number(*this, [&](const char* name, auto value, double /*low*/, double /*high*/) {
    texts[name] = concat(std::setprecision(std::numeric_limits<decltype(value)>::digits10), value);
  });
  return texts;
}

}  // namespace onecu
