#include "programs/mlp/time_steps.h"

#include <algorithm>
#include <cstdio>

#include "cli/device_flag.h"
#include "cli/stopwatch.h"
#include "graph/draw_parameters.h"
#include "io/json_object.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "programs/mlp/settings.h"

namespace onecu {
namespace {

void time_steps(const Arguments& arguments) {
  constexpr int64_t kBatches = 8, kRuns = 5;
  const Device device = flagged_device(arguments);
  const int64_t rows = mlp_batch(arguments);
  const int64_t steps = arguments.integer_or("--steps", 50, 1, 1000000);
  const MlpWidths widths = mlp_widths(arguments, arguments.integer_or("--inputs", 23, 1, kMaxWidth),
                                      arguments.integer_or("--outputs", 1, 1, kMaxWidth));
  const RandomKey key(0);
  const Graph graph = mlp(Scope(), widths, {}, device);
  draw_parameters(graph, key.fork(0));
  MlpTraining training;
  training.math = mlp_math(arguments);
  if (arguments.text_or("--optimizer", "adam") == "momentum")
    training.optimizer = damped_momentum(1e-2, 0.9, 0);
  training.loss_scale = 1 / static_cast<float>(rows * widths.back());
  const TrainingSetup setup = mlp_training(graph, training, nullptr, 1);
  TrainingExecutor executor(graph, setup.criterion, setup.target, setup.rules);
  Optimizer optimizer(executor.parameters(), setup.optimizer);

  // As in training, each step picks its rows from a larger, shuffled set.
  const int64_t samples = kBatches * rows;
  std::vector<int32_t> order(samples);
  for (int64_t i = 0; i < samples; ++i) order[i] = static_cast<int32_t>(key.shuffled(i, samples));
  const auto picked = IndexTensor::from_vector(order, {samples}, device);
  const Tensor inputs = uniform({samples, widths.front()}, 2, key.fork(1), device);
  const Tensor targets = uniform({samples, widths.back()}, 2, key.fork(2), device);
  const auto batch = [&](int64_t step) {
    return share_of_rows(inputs, targets, picked.slice(step % kBatches * rows, rows), key);
  };
  const bool fused = executor.fuses_update(batch(0).inputs, batch(0).targets);

  std::vector<double> seconds;
  for (int run = 0; run <= kRuns; ++run) {
    const Stopwatch clock;
    for (int64_t step = 0; step < steps; ++step) take_step(executor, optimizer, batch(step));
    synchronize(device);
    if (run > 0) seconds.push_back(clock.seconds());
  }
  require(!has_nan(executor.parameters().values()), "the weights are no longer finite");
  std::sort(seconds.begin(), seconds.end());
  JsonObject result;
  result.add("device", device == Device::kCuda ? gpu_info().name : "CPU")
      .add("math", fused ? arguments.text_or("--math", "fp32") : "plain")
      .add("step_us", 1e6 * seconds[kRuns / 2] / steps);
  std::fputs(result.text().c_str(), stdout);
}

}  // namespace

Command time_steps_command() {
  return {"bench",
          "Prints, as JSON, a training step's time on random data: the median of five runs.",
          " [FLAG...]",
          {{"--inputs", "N", "default: 23"},
           kMlpHiddenFlag,
           {"--outputs", "N", "default: 1"},
           kMlpBatchFlag,
           {"--optimizer", "adam|momentum", "default: adam"},
           {"--steps", "N", "in each run (default: 50)"},
           kCpuOrCudaFlag,
           kMlpMathFlag},
          time_steps};
}

}  // namespace onecu
