// Runs a graph from rows of a table to rows of its output "y". With ranks, each is given all the
// rows, and takes a run of them.
#pragma once

#include "core/ranks.h"
#include "graph/executor.h"

namespace onecu {

class Regressor {
 public:
  // Layers without a BatchNorm are not copied, so it follows a graph that a trainer has taken.
  explicit Regressor(const Graph& graph);

  Device device() const { return executor_.plan().graph.device(); }

  // From [rows, inputs] to [rows, outputs], on the device.
  Tensor predict(const Tensor& x) const { return executor_.run(x)[0]; }
  // The same in host memory, on every rank. `x` may lie on the host.
  Tensor predict_on_host(const Tensor& x, Ranks& ranks) const;
  // The sum over all rows and outputs of (prediction - target)^2, on every rank. It waits for the
  // device.
  double squared_error(const Tensor& x, const Tensor& targets, Ranks& ranks = Ranks::alone()) const;

 private:
  Executor executor_;
  int64_t outputs_;
};

}  // namespace onecu
