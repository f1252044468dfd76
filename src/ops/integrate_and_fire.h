// The integrate-and-fire neuron of spiking networks. It adds each time step's input to a potential
// that starts at 0. When the potential reaches 1 it outputs 1 and resets to 0, and otherwise it
// outputs 0.
#pragma once

#include <cstdint>

#include "core/config.h"
#include "core/tensor.h"

namespace onecu {

// One time step of one neuron. It returns the spike.
ONECU_HOST_DEVICE inline float fire(float& potential, float input) {
  potential += input;
  const bool fires = potential >= 1;
  if (fires) potential = 0;
  return fires ? 1 : 0;
}

// Returns spikes with `steps` consecutive rows for each sample. `x` has as many, or else one row
// for each sample, which is then the input of every step.
Tensor integrate_and_fire(const Tensor& x, int64_t samples, int64_t steps);

}  // namespace onecu
