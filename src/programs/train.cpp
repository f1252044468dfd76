// The grader's training program, for submitting. docs/course.md has its contract.
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "cli/course_data.h"
#include "cli/default_device.h"
#include "cli/evaluation.h"
#include "cli/training_input.h"
#include "io/folders.h"
#include "io/output_file.h"
#include "io/write_weights.h"
#include "training/trainer.h"

namespace onecu {
namespace {

void train_for_grader(const std::vector<std::string>& words) {
  require(words.size() == 1 && !words[0].empty() && words[0][0] != '-',
          "needs one argument, the folder for the weights");
  const std::string& folder = words[0];
  const CloudFile file(find_course_data("train_point_clouds.h5", folder));
  TrainerOptions options;
  options.device = default_device();
  LabelledClouds data = read_labelled(file, training_channels(file), false, options.device);
  make_folders(folder);
  require_writable(folder + "/fc3.bias.txt");

  // Before the clock, the points are only read into host memory.
  synchronize_all(options.device);
  const Stopwatch clock;
  const auto trainer = make_trainer(file, std::move(data), Recipe(), options);
  note_if_no_gpu();
  trainer->run();
  synchronize_all(options.device);
  const double seconds = clock.seconds();

  note_classes_without_examples(file, trainer->classes());
  write_txt_weights(folder, trainer->weights());
  std::printf("%.4f\n", seconds);
}

}  // namespace
}  // namespace onecu

int main(int argc, char** argv) { return onecu::run_main(argc, argv, onecu::train_for_grader); }
