// Runs a network over any number of clouds of any size, in bounded memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "core/cloud_error.h"
#include "core/clouds.h"
#include "runtime/cloud_uploader.h"
#include "runtime/network.h"

namespace onecu {

// Throws a CloudError for the first cloud with a NaN or infinite coordinate.
void require_finite_points(const Clouds& clouds);

// Throws unless the clouds have the model's channels; a CloudError for the first with no points.
void require_usable_sizes(const Clouds& clouds, const NetworkInfo& model);

// How many clouds' working memory one batch may take; at least one.
int64_t clouds_within_budget(const NetworkInfo& model);

// How many clouds from `first` on keep within both limits; at least one, however large.
int64_t clouds_that_fit(const Clouds& clouds, int64_t first, int64_t max_clouds, int64_t max_rows);

// Use an object from one thread at a time; several may share a network.
class Classifier {
 public:
  // Told how many of the call's clouds are done, or on the GPU queued.
  using Progress = std::function<void(int64_t)>;

  // `max_batch` limits the clouds in a batch; 0 leaves that to the memory budget. It changes no
  // result.
  explicit Classifier(std::shared_ptr<const Network> network, int64_t max_batch = 0);

  // From now on the network gets choose(batch), which is called once the batch is on its device.
  void choose_points(std::function<Clouds(const Clouds&)> choose) { choose_ = std::move(choose); }

  // Loads the kernels and fills the memory pool for predict(clouds), by a run on synthetic points.
  // It reads the clouds' sizes, and none of their points.
  void warm_up(const Clouds& clouds);

  // Returns log-probabilities [clouds, classes] on the host, ready to read. The clouds may lie on
  // the network's device or on the host, best in pinned memory. A cloud that is empty, not finite,
  // or too large for the precision raises a CloudError.
  Tensor predict(const Clouds& clouds, const Progress& progress = nullptr);

 private:
  // Batches take the caller's stream and these in turn, so that the small kernels of one run beside
  // the large ones of another.
  struct SideStreams {
    Stream streams[2];
    Event meeting;
  };

  Tensor run_batches(const Clouds& clouds, CloudUploader::Copy copy, const Progress& progress);
  void check_results(const Clouds& clouds, const Tensor& logp) const;

  std::shared_ptr<const Network> network_;
  int64_t max_batch_;
  std::function<Clouds(const Clouds&)> choose_;  // Empty keeps every point.
  std::unique_ptr<CloudUploader> uploader_;      // Made on first use, as is the next.
  std::unique_ptr<SideStreams> side_;
};

// The first class with the highest of a row's `classes` log-probabilities.
inline int predicted_class(const float* logp, int64_t classes) {
  return static_cast<int>(std::max_element(logp, logp + classes) - logp);
}

}  // namespace onecu
