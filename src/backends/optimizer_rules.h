// What an optimiser does to one value. Plain steps and fused kernels share it.
#pragma once

#include <cmath>

#include "core/config.h"

namespace onecu {

struct SgdRule {
  float rate, momentum, decay;

  ONECU_HOST_DEVICE void operator()(float& value, float gradient, float& velocity) const {
    velocity = momentum * velocity + (gradient + decay * value);
    value -= rate * velocity;
  }
};

struct AdamRule {
  float first_share, second_share;  // 1 - beta.
  float step_size, second_correction, epsilon;
  float coupled_decay, shrinkage;

  ONECU_HOST_DEVICE void operator()(float& value, float gradient, float& mean,
                                    float& square) const {
    gradient += coupled_decay * value;
    mean += first_share * (gradient - mean);
    square += second_share * (gradient * gradient - square);
    const float direction = mean / (sqrtf(square) * second_correction + epsilon);
    value -= shrinkage * value + step_size * direction;
  }
};

// One step of either, for a kernel that applies it as it finds the gradients. The three arrays run
// side by side.
struct OptimizerStep {
  struct Rules {
    SgdRule sgd;
    AdamRule adam;
  };

  float* values;
  float* first;
  float* second;  // Null for SGD.
  Rules weights, biases;
};

}  // namespace onecu
