// Running a classifier on a cloud file, and timing it by the course's rule.
#pragma once

#include <cstdint>
#include <vector>

#include "cli/stopwatch.h"
#include "io/cloud_file.h"
#include "runtime/classifier.h"

namespace onecu {

// An xyz model also takes data with a few more columns, such as normals, and says so.
void require_channels(const CloudFile& file, int64_t model_channels);

// Throws if the file and the model both name their channels, and the names differ.
void require_fields(const CloudFile& file, const ModelMetadata& model);

// Checks the channels and the labels, which takes no pass over the points.
void require_fit(const CloudFile& file, const NetworkInfo& model);

// Every cloud, normalised if the model remembers that it needs so.
Clouds read_for_model(const CloudFile& file, const NetworkInfo& model);

// Runs `work` on the clouds from `first` on, and gives the cloud in any CloudError its name.
template <class Work>
auto naming_clouds(const CloudFile& file, int64_t first, const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const CloudError& error) {
    file.refuse(first + error.cloud(), error.cause());
  }
}

struct GradedRun {
  double seconds;
  int64_t correct;
};

// The graded region: from points in memory to the count of right answers, with the GPU idle.
GradedRun run_graded(Classifier& classifier, Device device, const Clouds& clouds,
                     const std::vector<CloudEntry>& entries);

}  // namespace onecu
