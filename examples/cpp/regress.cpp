// Teaches a BpNetwork to give |x - y|, and fails unless it learns.
#include <onecu/onecu.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

int main() {
  std::mt19937 generator(0);
  const auto random = [&](size_t count) {
    std::uniform_real_distribution<float> uniform(-0.5F, 0.5F);
    std::vector<float> values(count);
    for (float& value : values) value = uniform(generator);
    return values;
  };
  const int64_t frames = 40000;
  const std::vector<float> inputs = random(2 * frames);
  std::vector<float> targets(frames);
  for (int64_t i = 0; i < frames; ++i) targets[i] = std::abs(inputs[2 * i] - inputs[2 * i + 1]);

  onecu::BpOptions options;
  options.bunch_size = 20;
  options.rate = 2;
  options.momentum = 0.5;
  onecu::BpNetwork network({2, 32, 1}, {{random(64), random(32)}, {random(32), random(1)}},
                           options);
  const double before = network.cross_validate(frames, inputs.data(), targets.data()) / frames;
  network.train(frames, inputs.data(), targets.data());
  const double after = network.cross_validate(frames, inputs.data(), targets.data()) / frames;
  std::printf("squared error: %f, then %f; the output's bias: %f\n", before, after,
              network.weights().back().biases[0]);
  return after < 1e-3 ? 0 : 1;
}
