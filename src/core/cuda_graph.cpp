#include "core/cuda_graph.h"

#include "core/cuda_check.h"
#include "core/memory.h"
#include "core/side_stream.h"
#include "core/stream.h"

namespace onecu {

#if ONECU_WITH_CUDA
// Recording uses streams of its own, since the default stream cannot be captured.
class CudaGraph::Graph {
 public:
  Graph() = default;
  ~Graph() {
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // A graph cannot share the blocks that the same work has left in the pool, so it needs as many.
  static bool has_room() {
    size_t free_bytes = 0, total_bytes = 0;
    ONECU_CUDA_CALL(cudaMemGetInfo(&free_bytes, &total_bytes));
    const MemoryStats pool = memory_stats(Memory::kCuda);
    return free_bytes >= pool.reserved_bytes - pool.used_bytes;
  }

  void record(const std::function<void()>& work) {
    const StreamScope scope(stream_.handle());
    cudaGraph_t graph = nullptr;
    // Relaxed, so that the capture restricts no other thread.
    ONECU_CUDA_CALL(cudaStreamBeginCapture(stream_.handle(), cudaStreamCaptureModeRelaxed));
    try {
      SideBranch branch(side_stream_.handle());
      work();
      branch.join();
    } catch (...) {
      if (cudaStreamEndCapture(stream_.handle(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    ONECU_CUDA_CALL(cudaStreamEndCapture(stream_.handle(), &graph));
    const cudaError_t status = cudaGraphInstantiateWithFlags(&executable_, graph, 0);
    cudaGraphDestroy(graph);
    check_cuda(status, "preparing a graph");
  }

  void launch() const { ONECU_CUDA_CALL(cudaGraphLaunch(executable_, current_stream())); }

 private:
  Stream stream_;
  Stream side_stream_;
  cudaGraphExec_t executable_ = nullptr;
};
#else
class CudaGraph::Graph {
 public:
  static bool has_room() { return true; }
  static void record(const std::function<void()>& /*work*/) { require_usable(Device::kCuda); }
  static void launch() {}
};
#endif

CudaGraph::CudaGraph() = default;
CudaGraph::~CudaGraph() = default;

bool CudaGraph::run(const Signature& signature, const std::function<void()>& work) {
  const bool repeated = signature == previous_;
  previous_ = signature;
  if (!graph_ || signature != recorded_) {
    if (!repeated || !Graph::has_room()) return false;
    graph_.reset();
    auto graph = std::make_unique<Graph>();
    graph->record(work);
    graph_ = std::move(graph);
    recorded_ = signature;
  }
  graph_->launch();
  return true;
}

}  // namespace onecu
