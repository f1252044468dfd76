#include "cli/info.h"

#include <cstdio>
#include <sstream>
#include <string>

#include "cli/default_device.h"
#include "cli/run_options.h"
#include "core/config.h"
#include "core/thread_pool.h"
#include "core/version.h"
#include "graph/plan_text.h"
#include "graph/rules/training_rules.h"
#include "io/open_weights.h"
#include "models/load_model.h"
#include "ops/points/point_kernel.h"

namespace onecu {
namespace {

void print_machine() {
  const int threads = thread_count();
  const GpuInfo& gpu = gpu_info();
  std::printf("version: %s\ndevice: %s\n", kVersion, to_string(default_device()));
  if (gpu.usable) {
    std::printf("gpu: %s\ncapability: %d\ncompiled for: %d%s\n", gpu.name.c_str(), gpu.capability,
                gpu.code_capability, gpu.code_has_wgmma ? "a" : "");
    std::printf("multiprocessors: %d\nmemory: %zu MiB\n", gpu.multiprocessors,
                gpu.memory_bytes >> 20);
  } else {
    std::printf("gpu: none (%s)\n", gpu.why_unusable.c_str());
  }
  std::string kernels;
  for (const PointKernel kernel : available_kernels(default_device())) {
    kernels += concat(' ', to_string(kernel));
  }
  std::printf("kernels:%s\nthreads: %d\n", kernels.c_str(), threads);
}

// 70 for "sm_70".
int capability_named(const std::string& name) {
  std::istringstream digits(name.compare(0, 3, "sm_") == 0 ? name.substr(3) : "");
  int capability = 0;
  std::string rest;
  const bool read = static_cast<bool>(digits >> capability);
  digits >> rest;
  require(read && capability >= 50 && capability < 1000 && (rest.empty() || rest == "a"),
          "--arch must be a card's architecture, such as sm_70 or sm_90, not \"", name, "\"");
  return capability;
}

// The graph stays on the CPU, since planning needs no card.
std::string plan_text(const Arguments& arguments) {
  const RunOptions options(arguments);
  Target target;
  if (arguments.has("--arch")) {
    arguments.forbid({"--device"}, "--arch");
    target =
        Target::of_capability(capability_named(arguments.text("--arch")), options.kernel_options());
  } else {
    target = options.target();
  }
  const LoadedModel model = load_model(*open_weights(arguments.text("--weights")), Device::kCpu);
  const bool trains = arguments.has("--train");
  const Rules rules = !trains           ? options.inference_rules()
                      : options.fused() ? training_rules_for(model)
                                        : Rules();
  const Plan plan(model.graph, model.outputs, trains ? Mode::kTraining : Mode::kInference, target,
                  rules);
  std::string settings = model.settings.empty() ? "" : concat("model: ", model.name, "\n");
  for (const auto& setting : model.settings)
    settings += concat("setting ", setting.first, ": ", setting.second, "\n");
  return concat(settings, "plan: ", trains ? "training" : "inference", " on ",
                target.device == Device::kCpu ? "the CPU" : target.gpu.name, "\n", to_text(plan));
}

void run_info(const Arguments& arguments) {
  if (!arguments.has("--weights")) {
    arguments.forbid(
        {"--arch", "--train", "--device", "--path", "--precision", "--kernel", "--dense"},
        "info without --weights");
  }
  const std::string plan = arguments.has("--weights") ? plan_text(arguments) : "";
  print_machine();
  std::fputs(plan.c_str(), stdout);
}

}  // namespace

Command info_command() {
  return {
      "info", "Show the device and its kernels, and the plan by which a model would run.",
      " [--weights W [FLAG...]]",
      with_run_flags({
          {"--weights", "W", "print this model's plan: each step's layers, kernel and precision"},
          {"--train", "", "the plan of a training step, not of inference"},
          {"--arch", "sm_NN", "the plan for another card, such as sm_70 for a V100"},
      }),
      run_info};
}

}  // namespace onecu
