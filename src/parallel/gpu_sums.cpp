#include "parallel/gpu_sums.h"

#include "core/cuda_check.h"
#include "core/side_stream.h"
#include "parallel/mpi_sum.h"

namespace onecu {

#if ONECU_WITH_CUDA
void GpuSums::mark_complete(int slot) {
  std::shared_ptr<CUevent_st>& mark = marks_[slot];
  if (!mark) {
    cudaEvent_t event = nullptr;
    ONECU_CUDA_CALL(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    mark.reset(event, cudaEventDestroy);
  }
  // An external record is a node of the graph, which a stream outside it can wait for.
  ONECU_CUDA_CALL(cudaEventRecordWithFlags(
      mark.get(), current_stream(),
      recording_a_graph() ? cudaEventRecordExternal : cudaEventRecordDefault));
}

void GpuSums::sum(int slot, const Tensor& values) {
  {
    const StreamScope scope(stream_.handle());
    ONECU_CUDA_CALL(cudaStreamWaitEvent(current_stream(), marks_.at(slot).get(), 0));
    queue_sum(values);
    done_.record();
  }
  done_.await();
}
#else
void GpuSums::mark_complete(int /*slot*/) { require_usable(Device::kCuda); }
void GpuSums::sum(int /*slot*/, const Tensor& /*values*/) { require_usable(Device::kCuda); }
#endif

void GpuSums::queue_sum(const Tensor& values) {
  if (staging_.elements() < values.elements()) {
    synchronize(Device::kCuda);  // The last sum may still be on its way out of the old one.
    staging_ = Tensor({values.elements()}, Memory::kPinned);
  }
  const Tensor host = staging_.slice(0, values.elements());
  host.copy_from(values.flatten());
  mpi_sum(host.data(), host.elements());
  values.flatten().copy_from_async(host);
}

}  // namespace onecu
