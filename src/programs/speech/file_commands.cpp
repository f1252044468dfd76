#include "programs/speech/file_commands.h"

#include <cmath>
#include <cstdio>
#include <fstream>
#include <limits>

#include "programs/speech/pfile.h"
#include "programs/speech/rand48.h"
#include "programs/speech/words.h"
#include "programs/speech/wts_file.h"

namespace onecu {
namespace {

void run_init(const Arguments& arguments) {
  const auto widths = parse_list<int64_t>("--sizes", arguments.text("--sizes"), 1, kMaxWidth);
  require_mlp_widths(widths);
  const double beta = parse_number("--beta", arguments.text_or("--beta", "0.5"), 0.0, 1000.0);
  Rand48 random(arguments.integer_or("--seed", 0, 0, std::numeric_limits<uint32_t>::max()));
  std::vector<BpLayer> layers;
  for (size_t i = 0; i + 1 < widths.size(); ++i) {
    const float bound =
        beta *
        std::sqrt(arguments.has("--fan-in") ? 1.0 / widths[i] : 6.0 / (widths[i] + widths[i + 1]));
    layers.push_back({random.uniform(widths[i] * widths[i + 1], -bound, bound),
                      std::vector<float>(widths[i + 1])});
  }
  require_replaceable_by_wts(arguments.text("--out"));
  write_wts(arguments.text("--out"), layers);
}

void print_first_values(const char* title, const std::vector<float>& values) {
  constexpr size_t kShown = 8;
  std::printf("%s:", title);
  for (size_t i = 0; i < kShown && i < values.size(); ++i) std::printf(" %f", values[i]);
  std::printf("%s\n", values.size() > kShown ? " ..." : "");
}

void show_pfile(const std::string& path) {
  const Pfile file(path);
  std::fputs(concat("sentences: ", file.sentences(), "\nframes: ", file.frames(),
                    "\nfeatures: ", file.width(), "\nlabels: ", file.labels(), '\n')
                 .c_str(),
             stdout);
  std::vector<float> frame(file.width());
  file.read(0, 0, 1, frame.data());
  print_first_values("first frame", frame);
}

void run_show(const Arguments& arguments) {
  const std::string& path = arguments.text("--in");
  if (std::ifstream(path).peek() == '-') return show_pfile(path);
  const std::vector<BpLayer> layers = read_wts(path);
  std::printf("layersizes: %s\n", to_text(widths_of(layers)).c_str());
  print_first_values("first weights", layers[0].weights);
}

}  // namespace

Command init_command() {
  return {"init",
          "Write random starting weights and zero biases, by Gen_rand_net's rule.",
          " --sizes N,N --out F.wts [FLAG...]",
          {{"--sizes", "N,N", "as layersizes="},
           {"--out", "F.wts", "where they go"},
           {"--beta", "X", "weights lie within X sqrt(6 / (in + out)) (default: 0.5)"},
           {"--fan-in", "", "within X / sqrt(in) instead"},
           {"--seed", "S", "default: 0"}},
          run_init};
}

Command show_command() {
  return {"show",
          "Print the sizes and first values of a pfile or a .wts file.",
          " FILE",
          {{"--in", "FILE", "the first word"}},
          run_show};
}

}  // namespace onecu
