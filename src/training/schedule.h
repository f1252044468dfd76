// How the learning rate changes over a run. It depends on the step alone, never on the clock.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace onecu {

enum class ScheduleKind {
  kCosine,  // CosineAnnealingLR over the whole run, stepped after every batch.
  kStep,    // StepLR, stepped after every epoch.
};

struct Schedule {
  ScheduleKind kind = ScheduleKind::kCosine;
  double warm_up = 0;  // The share of the run over which the factor also rises in a line.
  int64_t step_epochs = 20;
  double step_factor = 0.7;

  // What multiplies the rate at `step`, counted from 0.
  double factor(int64_t step, int64_t steps_per_epoch, int64_t epochs) const {
    const auto steps = static_cast<double>(steps_per_epoch * epochs);
    const double ramp = static_cast<double>(step + 1) / std::max(1.0, warm_up * steps);
    const int64_t cuts = step / (steps_per_epoch * step_epochs);
    const double decay = kind == ScheduleKind::kStep
                             ? std::pow(step_factor, cuts)
                             : (1 + std::cos(M_PI * static_cast<double>(step) / steps)) / 2;
    return std::min(1.0, ramp) * decay;
  }
};

}  // namespace onecu
