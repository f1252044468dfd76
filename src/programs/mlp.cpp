// onecu-mlp: regression on a table, as gpu-course does it. See docs/mlp.md.
// Libraries: csv
#include <string>
#include <vector>

#include "cli/console.h"
#include "programs/mlp/fit.h"
#include "programs/mlp/predict.h"
#include "programs/mlp/time_steps.h"

namespace onecu {
namespace {

void dispatch_mlp(std::vector<std::string> words) {
  if (words.empty() || words[0][0] == '-') words.insert(words.begin(), "train");
  const std::vector<Command> commands{fit_command(), predict_command(), time_steps_command()};
  if (run_named_command(commands, words, "onecu-mlp")) return;
  fail(words[0], ": is not ", list_commands(commands), "; a table goes after --data; see --help");
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) {
  return onecu::run_main(argc, argv, [](const auto& words) { onecu::dispatch_mlp(words); });
}
