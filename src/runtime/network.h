// A planned graph, with what the front ends need to know of it.
#pragma once

#include <cstdint>
#include <string>

#include "core/model_metadata.h"
#include "graph/executor.h"

namespace onecu {

struct NetworkInfo {
  Device device;
  int64_t channels;
  int64_t classes;          // The width of the first output.
  Precision precision;      // The lowest that really runs.
  const char* kernel;       // The tier of the point kernels, or "layers".
  int64_t flops_per_point;  // Of the point layers, each counted once.
  int64_t bytes_per_cloud;  // An upper estimate of the working memory that a cloud adds to a batch.
  ModelMetadata metadata;   // Whoever reads the clouds obeys it; forward takes them as they come.
};

class Network {
 public:
  // For a graph from clouds to a row for each cloud, which forward and forward_into need.
  Network(const Graph& graph, const std::string& output, const Target& target, const Rules& rules,
          const ModelMetadata& metadata = {});
  // For any graph.
  Network(Plan plan, const ModelMetadata& metadata);

  const Executor& executor() const { return executor_; }
  // Whether it takes nothing but clouds, and its first output has a vector for each.
  bool gives_a_vector_for_each_cloud() const;
  const NetworkInfo& info() const { return info_; }
  const Plan& plan() const { return executor_.plan(); }

  // [clouds, classes] on info().device. Clouds on the host are uploaded in pieces. A cloud with a
  // coordinate that is not finite gets a NaN in its row.
  Tensor forward(const Clouds& clouds, const Recorder& record = {}) const {
    return executor_.run(clouds, record)[0];
  }
  // Queues the same into `rows`, which is in the staging memory of info().device.
  void forward_into(const Clouds& clouds, const Tensor& rows) const {
    executor_.run_into(clouds, rows);
  }

 private:
  Executor executor_;
  NetworkInfo info_;
};

}  // namespace onecu
