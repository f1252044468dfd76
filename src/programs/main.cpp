// onecu: the grader's inference program, and the commands around it.
#include <cstdio>
#include <string>
#include <vector>

#include "cli/bench.h"
#include "cli/console.h"
#include "cli/dump.h"
#include "cli/grader.h"
#include "cli/infer.h"
#include "cli/info.h"
#include "cli/train.h"
#include "core/version.h"
#include "graph/rules/inference_rules.h"
#include "io/input_file.h"

namespace onecu {
namespace {

void print_overview(const std::vector<Command>& commands) {
  std::printf(
      "usage: onecu WEIGHTS_DIR\n"
      "       onecu COMMAND [FLAG...]\n"
      "       onecu --help | --version\n\n"
      "The first form is the course's inference program: it classifies\n"
      "./data/test_point_clouds.h5 and prints seconds:accuracy.\n\n");
  print_commands(commands);
}

void dispatch(const std::vector<std::string>& words) {
  require(!words.empty(), "needs a folder of weights or a command; see onecu --help");
  const std::string& first = words[0];
  const std::vector<Command> commands{infer_command(), train_command(), bench_command(),
                                      dump_command(), info_command()};
  if (run_named_command(commands, words, "onecu")) return;
  const bool wants_help = is_help_flag(first);
  require(wants_help || first == "--version" || is_folder(first), first,
          ": is neither a command nor a folder of weights; try ", list_commands(commands));
  require(words.size() == 1, first, " takes no further arguments; see onecu --help");
  if (wants_help) {
    print_overview(commands);
  } else if (first == "--version") {
    std::printf("onecu %s\n", kVersion);
  } else {
    run_grader(first, point_inference_rules());
  }
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::dispatch); }
