#include "cli/bench.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <memory>
#include <vector>

#include "cli/bench_training.h"
#include "cli/evaluation.h"
#include "cli/run_options.h"
#include "core/random.h"
#include "io/json_object.h"
#include "io/open_weights.h"
#include "models/load_model.h"

namespace onecu {
namespace {

constexpr int64_t kMaxBenchPoints = 1000000000;
constexpr int64_t kMaxBenchClouds = 10000000;

// Uniform in [-1, 1], and the same on every run.
Clouds random_clouds(int64_t count, int64_t points_each, const NetworkInfo& model) {
  require(count * points_each <= kMaxBenchPoints,
          "--clouds times --cloud-points is past the limit of ", kMaxBenchPoints);
  const Tensor points({count * points_each, model.channels}, staging_for(model.device));
  const RandomKey key(0);
  for (int64_t i = 0; i < points.elements(); ++i) points.data()[i] = 2 * key.uniform(i) - 1;
  std::vector<int64_t> offsets;
  for (int64_t cloud = 0; cloud <= count; ++cloud) offsets.push_back(cloud * points_each);
  return {points, offsets};
}

struct BenchResult {
  int64_t clouds;
  int64_t points;
  int64_t repeats;
  double graded_seconds;
  double resident_seconds;
  size_t peak_device_bytes;  // Of the graded runs, so without the resident copy of the points.
};

BenchResult measure_network(const std::shared_ptr<const Network>& network, const Clouds& clouds,
                            const std::vector<CloudEntry>& entries, int64_t repeats) {
  const Device device = network->info().device;
  Classifier classifier(network);
  const auto median_seconds = [&](const Clouds& input) {
    run_graded(classifier, device, input, entries);
    std::vector<double> seconds(repeats);
    for (double& run : seconds) run = run_graded(classifier, device, input, entries).seconds;
    std::sort(seconds.begin(), seconds.end());
    return (seconds[(repeats - 1) / 2] + seconds[repeats / 2]) / 2;
  };
  const double graded = median_seconds(clouds);
  const size_t peak_bytes = memory_stats(Memory::kCuda).peak_reserved_bytes;
  // On the CPU, host memory is the device's.
  const double resident = device == Device::kCpu ? graded : median_seconds(clouds.to(device));
  return {clouds.count(), clouds.rows(), repeats, graded, resident, peak_bytes};
}

double tflops_of(const BenchResult& result, const NetworkInfo& model, double seconds) {
  return 1e-12 * model.flops_per_point * result.points / seconds;
}

void print_bench_json(const BenchResult& result, const NetworkInfo& model, const char* path) {
  JsonObject json;
  json.add("format", "onecu-bench").add("version", 1).add("device", to_string(model.device));
  if (model.device == Device::kCuda) json.add("gpu", gpu_info().name);
  json.add("path", path).add("kernel", model.kernel).add("precision", to_string(model.precision));
  json.add("clouds", result.clouds).add("points", result.points).add("repeats", result.repeats);
  json.add("resident_ms", 1e3 * result.resident_seconds)
      .add("resident_points_per_s", result.points / result.resident_seconds)
      .add("resident_tflops", tflops_of(result, model, result.resident_seconds))
      .add("graded_ms", 1e3 * result.graded_seconds)
      .add("graded_points_per_s", result.points / result.graded_seconds)
      .add("graded_tflops", tflops_of(result, model, result.graded_seconds))
      .add("peak_device_bytes", result.peak_device_bytes);
  std::fputs(json.text().c_str(), stdout);
}

void print_bench_text(const BenchResult& result, const NetworkInfo& model) {
  std::printf("device: %s\n", to_string(model.device));
  if (model.device == Device::kCuda) std::printf("gpu: %s\n", gpu_info().name.c_str());
  std::printf("kernel: %s\nprecision: %s\n", model.kernel, to_string(model.precision));
  std::printf("clouds: %" PRId64 "\npoints: %" PRId64 "\nrepeats: %" PRId64 "\n", result.clouds,
              result.points, result.repeats);
  const auto print_time = [&](const char* title, double seconds) {
    std::printf("%s: %.3f ms, %.2f M points/s, %.2f TFLOP/s\n", title, 1e3 * seconds,
                1e-6 * result.points / seconds, tflops_of(result, model, seconds));
  };
  print_time("points on the device", result.resident_seconds);
  print_time("graded region", result.graded_seconds);
  std::printf("peak device memory: %.1f MiB\n", result.peak_device_bytes / 1048576.0);
}

void run_bench(const Arguments& arguments) {
  const int64_t repeats = arguments.integer_or("--repeats", 10, 1, 1000000);
  if (arguments.has("--train")) return bench_training(arguments, RunOptions(arguments), repeats);
  require(arguments.has("--data") || arguments.has("--clouds"),
          "--data, or --clouds with --cloud-points, is required; see --help");
  const RunOptions options(arguments);
  const auto weights = open_weights(arguments.text("--weights"));
  const LoadedModel loaded = load_model(*weights, options.device());
  const auto network =
      std::make_shared<const Network>(loaded.graph, loaded.outputs[0], options.target(),
                                      options.inference_rules(), weights->metadata());
  const NetworkInfo& model = network->info();

  BenchResult result{};
  if (arguments.has("--data")) {
    arguments.forbid({"--clouds", "--cloud-points"}, "--data");
    const CloudFile file(arguments.texts("--data"));
    require_fit(file, model);
    options.note_fallback();
    const Clouds clouds = read_for_model(file, model);
    result = naming_clouds(
        file, 0, [&] { return measure_network(network, clouds, file.entries(), repeats); });
  } else {
    const int64_t count = arguments.integer("--clouds", 1, kMaxBenchClouds);
    const Clouds clouds =
        random_clouds(count, arguments.integer("--cloud-points", 1, kMaxBenchPoints), model);
    options.note_fallback();
    result =
        measure_network(network, clouds, std::vector<CloudEntry>(count, {"", 0, true, 0}), repeats);
  }
  if (arguments.has("--json")) return print_bench_json(result, model, options.path());
  print_bench_text(result, model);
}

}  // namespace

Command bench_command() {
  return {
      "bench", "Time a model: the median of several runs, after a warm-up.",
      " --weights W (--data F.h5 | --clouds B --cloud-points N) [FLAG...]",
      with_run_flags({
          {"--weights", "W", "a folder of txt weights, or an HDF5 file of them"},
          {"--data", "F.h5...", "time these clouds"},
          {"--clouds", "B", "or time B random clouds"},
          {"--cloud-points", "N", "of N points each"},
          {"--train", "",
           "time a training step of B x N points, random or from --data; --weights is optional"},
          {"--repeats", "R", "timed runs (default: 10)"},
          {"--json", "", "print JSON"},
      }),
      run_bench};
}

}  // namespace onecu
