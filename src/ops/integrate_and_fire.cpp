#include "ops/integrate_and_fire.h"

#include "backends/for_each.h"

namespace onecu {
namespace {

struct FireNeuron {
  const float* x;
  float* spikes;
  int64_t neurons, steps, input_steps;

  ONECU_HOST_DEVICE void operator()(int64_t sample, int64_t neuron) const {
    float potential = 0;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t row = input_steps == 1 ? sample : sample * steps + step;
      spikes[(sample * steps + step) * neurons + neuron] =
          fire(potential, x[row * neurons + neuron]);
    }
  }
};

}  // namespace

Tensor integrate_and_fire(const Tensor& x, int64_t samples, int64_t steps) {
  const int64_t input_steps = x.size(0) == samples ? 1 : steps;
  require(x.size(0) == samples * input_steps, "integrate_and_fire: ", x.size(0), " rows are not ",
          samples, " samples of 1 or ", steps, " steps");
  const int64_t neurons = x.shape().product(1, x.rank());
  Tensor spikes(x.shape().resized(0, samples * steps), x.device());
  for_each_cell(x.device(), samples, neurons,
                FireNeuron{x.data(), spikes.data(), neurons, steps, input_steps});
  return spikes;
}

}  // namespace onecu
