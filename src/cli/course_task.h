// What the two short forms of the course's inference program share: their inputs, their clock and
// their ending. docs/course.md has the contract.
#pragma once

#include <algorithm>
#include <cstdio>
#include <exception>
#include <functional>
#include <string>

#include "cli/console.h"
#include "cli/course_data.h"
#include "cli/default_device.h"
#include "cli/stopwatch.h"
#include "core/cloud_error.h"
#include "core/newest_arch.h"
#include "core/stream.h"
#include "io/course_clouds.h"
#include "io/txt_weights.h"
#include "models/stored_pointnet.h"

namespace onecu {

// Times `predict`, which returns log-probabilities [clouds, classes] on the host, and the count of
// right answers. Prints "seconds:accuracy".
inline void print_grade(const CourseClouds& data, Device device,
                        const std::function<Tensor()>& predict) {
  synchronize_all(device);
  const Stopwatch clock;
  Tensor logp;
  try {
    logp = predict();
  } catch (const CloudError& error) {
    data.refuse(error.cloud(), error.cause());
  }
  const int64_t classes = logp.size(1);
  double correct = 0;
  const float* row = logp.data();
  for (const int64_t label : data.labels) {
    if (std::max_element(row, row + classes) - row == label) ++correct;
    row += classes;
  }
  synchronize_all(device);
  std::printf("%.4f:%.4f\n", clock.seconds(), correct / static_cast<double>(data.labels.size()));
}

// Loads the PointNet and the clouds, and hands them to `grade`. Returns the exit status.
inline int run_course_task(int argc, char** argv,
                           void (*grade)(const Graph&, const CourseClouds&)) {
  try {
    require(argc == 2, "needs one argument, the folder of weights");
    const TxtWeights weights(argv[1]);
    require(!path_exists(concat(argv[1], "/", kMetadataFile)), argv[1], ": has ", kMetadataFile,
            ", which only the program of merge.sh test without options obeys");
    const std::string path = find_course_data("test_point_clouds.h5", argv[1]);
#if ONECU_NEWEST_ARCH < 999
    require_usable(Device::kCuda);  // merge.sh --arch has left out the CPU's kernels.
#endif
    const Graph graph = load_course_pointnet(weights, default_device());
    const CourseClouds data(path, graph.channels(), graph.output_width("logp"),
                            staging_for(graph.device()));
    if (!gpu_info().usable) print_line("running on the CPU: " + gpu_info().why_unusable);
    grade(graph, data);
    require(std::fflush(stdout) == 0, "cannot write to standard output");
    return 0;
  } catch (const std::exception& error) {
    print_line(error.what());
    return 1;
  }
}

}  // namespace onecu
