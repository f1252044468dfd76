#include "cli/bench_training.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

#include "cli/training_input.h"
#include "io/json_object.h"
#include "io/open_weights.h"
#include "ops/random.h"
#include "runtime/load_network.h"
#include "training/trainer.h"

namespace onecu {
namespace {

// An epoch is one timed run, since the trainer waits for the device only at its end.
constexpr int64_t kStepsPerTimedRun = 10;
constexpr int64_t kMaxTimedPoints = 100000000;

LabelledClouds random_training_set(int64_t count, int64_t points, int64_t channels,
                                   int64_t classes) {
  std::vector<int64_t> offsets{0};
  std::vector<int32_t> labels;
  for (int64_t cloud = 0; cloud < count; ++cloud) {
    offsets.push_back(offsets.back() + points);
    labels.push_back(static_cast<int32_t>(classes - 1 - cloud % classes));
  }
  return {{uniform({offsets.back(), channels}, 0.5F, RandomKey(0), Device::kCpu), offsets}, labels};
}

}  // namespace

void bench_training(const Arguments& arguments, const RunOptions& options, int64_t repeats) {
  arguments.forbid({"--kernel"}, "--train");
  Recipe recipe;
  recipe.batch = arguments.integer("--clouds", 1, kMaxTimedPoints);
  recipe.points = arguments.integer("--cloud-points", 1, kMaxTimedPoints / recipe.batch);
  recipe.dense_share = 0;
  recipe.dropout = kStockDropout;
  recipe.epochs = repeats + 1;
  recipe.check();
  std::unique_ptr<Weights> initial;
  NetworkInfo model{};
  model.channels = 3;
  model.classes = 10;
  if (arguments.has("--weights")) {
    initial = open_weights(arguments.text("--weights"));
    model = inspect_network(*initial);
  }
  options.note_fallback();
  TrainerOptions machine{options.device(), options.fused(), options.kernel_options().precision};
  machine.pruning = options.kernel_options().pruning;
  std::unique_ptr<Trainer> trainer;
  if (arguments.has("--data")) {
    const CloudFile file(arguments.texts("--data"));
    require(file.count() >= recipe.batch, file.path(), ": has ", file.count(),
            " clouds, fewer than --clouds");
    trainer = make_trainer(
        file, read_labelled(file, model.channels, model.metadata.normalize, machine.device), recipe,
        machine, initial.get());
  } else {
    trainer =
        std::make_unique<Trainer>(random_training_set(recipe.batch * kStepsPerTimedRun,
                                                      recipe.points, model.channels, model.classes),
                                  recipe, machine, initial.get());
  }
  trainer->run();

  std::vector<double> seconds(repeats);
  for (int64_t i = 0; i < repeats; ++i) {
    seconds[i] = trainer->history()[i + 1].seconds - trainer->history()[i].seconds;
  }
  std::sort(seconds.begin(), seconds.end());
  const double step_ms = 500 * (seconds[(repeats - 1) / 2] + seconds[repeats / 2]) /
                         static_cast<double>(trainer->steps_per_epoch());
  const size_t peak_bytes = memory_stats(Memory::kCuda).peak_reserved_bytes;
  const char* device = to_string(options.device());
  const char* precision = to_string(trainer->precision());
  if (!arguments.has("--json")) {
    std::printf("device: %s\npath: %s\nprecision: %s\ntraining step: %.3f ms\n", device,
                options.path(), precision, step_ms);
    std::printf("peak device memory: %.1f MiB\n", peak_bytes / 1048576.0);
    return;
  }
  JsonObject json;
  json.add("format", "onecu-bench-training").add("version", 1).add("device", device);
  json.add("path", options.path()).add("precision", precision).add("clouds", recipe.batch);
  json.add("points", recipe.batch * recipe.points).add("repeats", repeats);
  json.add("step_ms", step_ms).add("peak_device_bytes", peak_bytes);
  std::fputs(json.text().c_str(), stdout);
}

}  // namespace onecu
