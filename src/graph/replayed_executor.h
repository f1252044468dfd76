// An Executor whose repeated batches are replayed as a CUDA graph, so that the host queues a whole
// network with one call. It suits small batches, which take less time to run than to launch.
#pragma once

#include <utility>
#include <vector>

#include "core/cuda_graph.h"
#include "graph/executor.h"

namespace onecu {

// One thread at a time may use it.
class ReplayedExecutor {
 public:
  explicit ReplayedExecutor(Plan plan) : executor_(std::move(plan)) {}

  const Plan& plan() const { return executor_.plan(); }

  // As Executor::run, for inputs that lie on the graph's device. A batch is recorded when it has
  // the buffers and sizes of the one before it. The outputs last until the next call.
  std::vector<Tensor> run(const Inputs& inputs) {
    const auto record = [&] {
      replayed_.clear();
      for (const Tensor& output : executor_.run(inputs))
        replayed_.push_back(Tensor::borrow(output.data(), output.shape(), output.memory()));
    };
    const bool on_gpu = plan().target.device == Device::kCuda;
    if (on_gpu && cuda_graph_.run(inputs.signature(), record)) return replayed_;
    return executor_.run(inputs);
  }

 private:
  Executor executor_;
  CudaGraph cuda_graph_;
  std::vector<Tensor> replayed_;  // Views of memory that the recorded graph holds.
};

}  // namespace onecu
