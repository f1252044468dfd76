// A point-cloud classifier that is ready to run, by either path.
#pragma once

#include <cstdint>

#include "core/clouds.h"
#include "core/model_metadata.h"
#include "layers/recorder.h"
#include "ops/points/point_kernel.h"

namespace onecu {

struct NetworkInfo {
  Device device;
  int64_t channels;
  int64_t classes;
  Precision precision;      // What really runs.
  const char* kernel;       // The fused kernel's name, or "layers".
  int64_t flops_per_point;  // Of the point layers, as the fused path counts them.
  int64_t bytes_per_cloud;  // An upper estimate of the working memory that a cloud adds to a batch.
  ModelMetadata metadata;   // Whoever reads the clouds obeys it; forward takes them as they come.
};

class Network {
 public:
  virtual ~Network() = default;
  virtual const NetworkInfo& info() const = 0;

  // Log-probabilities [clouds, classes] on info().device. Clouds on the host are uploaded in
  // pieces. A cloud with a coordinate that is not finite gets NaNs.
  virtual Tensor forward(const Clouds& clouds, const Recorder& record = {}) const = 0;

  // Queues the same into `logp`, which is in the staging memory of info().device.
  virtual void forward_into(const Clouds& clouds, const Tensor& logp) const {
    logp.copy_from_async(forward(clouds));
  }
};

}  // namespace onecu
