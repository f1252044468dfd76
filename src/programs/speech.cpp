// onecu-speech: BPtrain's speech enhancement trainer, and the steps around it. See docs/speech.md.
// Libraries: sndfile soxr kissfft-float
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "cli/console.h"
#include "programs/speech/bp_settings.h"
#include "programs/speech/enhance.h"
#include "programs/speech/epoch.h"
#include "programs/speech/file_commands.h"
#include "programs/speech/mix.h"
#include "programs/speech/pack.h"

namespace onecu {
namespace {

void print_speech_overview(const std::vector<Command>& commands) {
  std::printf(
      "usage: onecu-speech KEY=VALUE...\n"
      "       onecu-speech COMMAND [FLAG...]\n\n"
      "The first form is BPtrain: it trains one epoch, saves, and cross-validates.\n\n%s\n",
      kBpKeysHelp);
  print_commands(commands);
}

// After the command's name, words that are neither flags nor their values stand for --in and --out.
std::vector<std::string> with_operands_named(std::vector<std::string> words) {
  std::vector<std::string> names{"--out=", "--in="};
  for (size_t i = 1; i < words.size() && !names.empty(); ++i) {
    if (words[i][0] != '-') {
      words[i].insert(0, names.back());
      names.pop_back();
    } else if (words[i].find('=') == std::string::npos) {
      ++i;
    }
  }
  return words;
}

void dispatch_speech(const std::vector<std::string>& words) {
  require(!words.empty(), "needs key=value words or a command; see --help");
  const std::vector<Command> commands{mix_command(), pack_command(), init_command(),
                                      enhance_command(), show_command()};
  const bool has_operands = words[0] == "enhance" || words[0] == "show";
  if (run_named_command(commands, has_operands ? with_operands_named(words) : words,
                        "onecu-speech"))
    return;
  if (std::any_of(words.begin(), words.end(), is_help_flag)) return print_speech_overview(commands);
  require(words[0].find('=') != std::string::npos, words[0],
          ": is neither a command nor of the form key=value; try ", list_commands(commands));
  run_epoch(words);
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::dispatch_speech); }
