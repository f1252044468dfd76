// Turns GPU work that repeats into a CUDA graph, which is queued by one call.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace onecu {

class CudaGraph {
 public:
  // Every address, size and number that the work's launches depend on.
  using Signature = std::vector<int64_t>;

  CudaGraph();
  ~CudaGraph();
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  // Queues the graph recorded for `signature` on the current stream, and returns true. A signature
  // that comes twice in a row is recorded from `work`, in place of the one before, if the GPU
  // has the memory. Otherwise it returns false, and the caller does the work itself.
  //
  // Tensors that `work` makes keep their memory for the graph; release those that outlive `work`
  // before this object.
  bool run(const Signature& signature, const std::function<void()>& work);

 private:
  class Graph;

  Signature previous_;
  Signature recorded_;
  std::unique_ptr<Graph> graph_;
};

}  // namespace onecu
