// onecu-spiking: checks and times the spiking LeNet of docs/extending.md.
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/device_flag.h"
#include "cli/stopwatch.h"
#include "graph/executor.h"
#include "graph/plan_text.h"
#include "io/folders.h"
#include "io/npy.h"
#include "io/txt_weights.h"
#include "programs/spiking/lenet.h"
#include "programs/spiking/rules.h"

namespace onecu {
namespace {

constexpr Flag kSpikingPathFlag{"--path", "fused|layers",
                                "with the rules, or without (default: fused)"};

Executor spiking_executor(const std::string& folder, const Arguments& arguments) {
  const Device device = flagged_device(arguments);
  const TxtWeights weights(folder);
  const bool fused = arguments.text_or("--path", "fused") == "fused";
  return Executor(Plan(spiking_lenet(Scope(weights), device), {"scores"}, Mode::kInference,
                       Target::of(device), fused ? spiking_rules() : Rules()));
}

void dump_spiking(const Arguments& arguments) {
  const std::string& input = arguments.text("--input");
  const Executor executor = spiking_executor(input + "/params", arguments);
  for (const std::string& name : list_folders(input)) {
    if (name == "params") continue;
    const Tensor images = read_npy<float>(concat(input, "/", name, "/input.npy"));
    const std::string out = concat(arguments.text("--out"), "/", name);
    make_folders(out);
    const Recorder record([&](const std::string& layer, const Tensor& value) {
      const std::string path = concat(out, "/", layer, ".npy");
      require_replaceable_by_npy(path);
      write_npy(path, value);
    });
    executor.run(images.to(executor.plan().target.device), record);
  }
}

void time_spiking(const Arguments& arguments) {
  const Executor executor = spiking_executor(arguments.text("--weights"), arguments);
  const Device device = executor.plan().target.device;
  if (arguments.has("--out")) require_replaceable_by_npy(arguments.text("--out"));
  const Tensor images = read_npy<float>(arguments.text("--images")).to(device);
  const Tensor scores = executor.run(images)[0];  // It also loads the kernels and fills the pool.
  std::vector<double> seconds(arguments.integer_or("--repeats", 20, 1, 10000));
  for (double& each : seconds) {
    synchronize(device);
    const Stopwatch clock;
    executor.run(images);
    synchronize(device);
    each = clock.seconds();
  }
  std::sort(seconds.begin(), seconds.end());
  std::printf("%smedian: %.3f ms\n", to_text(executor.plan()).c_str(),
              1e3 * seconds[seconds.size() / 2]);
  if (arguments.has("--out")) write_npy(arguments.text("--out"), scores);
}

void run_spiking(const std::vector<std::string>& words) {
  const std::vector<Command> commands{
      {"dump",
       "Write each layer's output for beat.py --module.",
       " --input DIR --out DIR [FLAG...]",
       {{"--input", "DIR", "the inputs and weights that beat.py wrote"},
        {"--out", "DIR", "where to write CASE/LAYER.npy"},
        kSpikingPathFlag,
        kCpuOrCudaFlag},
       dump_spiking},
      {"time",
       "Print the plan, and time it on images that are already on the device.",
       " --weights DIR --images FILE [FLAG...]",
       {{"--weights", "DIR", "a folder of txt weights"},
        {"--images", "FILE", "a .npy file of float32 [images, 1, 28, 28]"},
        {"--out", "FILE", "a .npy file for the scores"},
        {"--repeats", "N", "how many runs to take the median of (default: 20)"},
        kSpikingPathFlag,
        kCpuOrCudaFlag},
       time_spiking}};
  if (run_named_command(commands, words, "onecu-spiking")) return;
  require(words.size() == 1 && is_help_flag(words[0]),
          "needs a command: ", list_commands(commands));
  std::printf("usage: onecu-spiking COMMAND [FLAG...]\n\n");
  print_commands(commands);
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::run_spiking); }
