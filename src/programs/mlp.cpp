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
  for (const Command& command : {fit_command(), predict_command(), time_steps_command()}) {
    if (words[0] != command.name) continue;
    return run_command(command, {words.begin() + 1, words.end()}, "onecu-mlp");
  }
  fail(words[0], ": is not train, predict or bench; a table goes after --data; see --help");
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) {
  return onecu::run_main(argc, argv, [](const auto& words) { onecu::dispatch_mlp(words); });
}
