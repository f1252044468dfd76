#include "cli/grader.h"

#include <cstdio>
#include <future>
#include <memory>

#include "cli/course_data.h"
#include "cli/default_device.h"
#include "cli/evaluation.h"
#include "io/txt_weights.h"
#include "models/stored_pointnet.h"

namespace onecu {

void run_grader(const std::string& weights_folder, const Rules& rules) {
  // The CUDA context takes long to make, so that starts first.
  auto starting = std::async(std::launch::async, default_device);
  const TxtWeights weights(weights_folder);
  const CloudFile file(find_course_data("test_point_clouds.h5", weights_folder));
  for (int64_t cloud = 0; cloud < file.count(); ++cloud) {
    if (!file.entries()[cloud].has_label) file.refuse(cloud, "has no label; use onecu infer");
  }
  const Device device = starting.get();
  const auto network = std::make_shared<const Network>(
      load_pointnet(weights, device), "logp", Target::of(device), rules, weights.metadata());
  require_fit(file, network->info());
  note_if_no_gpu();

  // Before the clock, the points are only read into host memory. The warm-up makes up its own.
  const Clouds clouds = read_for_model(file, network->info());
  Classifier classifier(network);
  classifier.warm_up(clouds);

  const GradedRun run = naming_clouds(
      file, 0, [&] { return run_graded(classifier, device, clouds, file.entries()); });
  std::printf("%.4f:%.4f\n", run.seconds, static_cast<double>(run.correct) / file.count());
}

}  // namespace onecu
