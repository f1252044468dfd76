// onecu-face: face recognition with SeetaFace's models. See docs/face.md.
// Libraries: exif stb
#include <cstdio>
#include <string>
#include <vector>

#include "cli/console.h"
#include "programs/face/cropping.h"
#include "programs/face/planning.h"
#include "programs/face/recognition.h"
#include "programs/face/timing.h"
#include "programs/face/training.h"

namespace onecu {
namespace face {
namespace {

void dispatch(const std::vector<std::string>& words) {
  const std::vector<Command> commands{train_command(),    extract_command(),  compare_command(),
                                      identify_command(), selftest_command(), crop_command(),
                                      bench_command(),    plan_command()};
  require(!words.empty(), "needs a command; see onecu-face --help");
  if (run_named_command(commands, words, "onecu-face")) return;
  require(is_help_flag(words[0]), words[0], ": is not a command; try ", list_commands(commands));
  std::printf("usage: onecu-face COMMAND [FLAG...]\n\n");
  print_commands(commands);
  std::printf("\nFACES stands for --pictures FILE..., --list FILE or --people DIR.\n");
}

}  // namespace
}  // namespace face
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::face::dispatch); }
