// Everything but the data that decides which weights a run ends with. See docs/training.md.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "ops/training/draw_batch.h"
#include "training/optimizer.h"
#include "training/schedule.h"

namespace onecu {

constexpr int64_t kAllPoints = std::numeric_limits<int64_t>::max();

// The recipe's rate and decay for each optimizer. SGD's are the course's.
OptimizerOptions recipe_optimizer(OptimizerKind kind);
Augmentation recipe_augmentation();

struct Recipe {
  int64_t epochs = 90;
  int64_t batch = 64;     // A smaller training set is one batch.
  int64_t points = 1024;  // At most this many of each cloud, drawn anew for each step.
  // A maximum grows with the number of points, so a model that has met only small samples misjudges
  // whole clouds. This share of the epochs, at the end and rounded up, doubles its samples by
  // stages up to `dense_points`, while the warp and the stretch fade out.
  double dense_share = 0.15;
  int64_t dense_points = 8192;
  OptimizerOptions optimizer = recipe_optimizer(OptimizerKind::kAdamW);
  Schedule schedule{ScheduleKind::kCosine, 0.05};
  Augmentation augmentation = recipe_augmentation();
  float dropout = 0;
  float label_smoothing = 0.1F;
  float regulariser = 1e-3F;
  uint64_t seed = 0;

  // Of `epoch`, counted from 0.
  int64_t points_in(int64_t epoch) const;
  Augmentation augmentation_in(int64_t epoch) const;

  // Throws, naming the setting, if one is out of range.
  void check() const;

  // Every setting as text, under the name of its flag.
  std::map<std::string, std::string> settings() const;
};

}  // namespace onecu
