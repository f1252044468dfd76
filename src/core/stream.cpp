#include "core/stream.h"

#include "core/cuda_check.h"

namespace onecu {
namespace {

thread_local StreamHandle thread_stream = nullptr;

}  // namespace

StreamHandle current_stream() { return thread_stream; }

void synchronize(Device device) {
  if (device == Device::kCuda) ONECU_CUDA_CALL(cudaStreamSynchronize(thread_stream));
}

void synchronize_all(Device device) {
  if (device == Device::kCuda) ONECU_CUDA_CALL(cudaDeviceSynchronize());
}

StreamScope::StreamScope(StreamHandle stream) : previous_(thread_stream) { thread_stream = stream; }

StreamScope::~StreamScope() { thread_stream = previous_; }

Stream::Stream() { ONECU_CUDA_CALL(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking)); }

Event::Event() { ONECU_CUDA_CALL(cudaEventCreateWithFlags(&handle_, cudaEventDisableTiming)); }

#if ONECU_WITH_CUDA
Stream::~Stream() { cudaStreamDestroy(handle_); }
Event::~Event() { cudaEventDestroy(handle_); }
#else
Stream::~Stream() = default;
Event::~Event() = default;
#endif

void Event::record() { ONECU_CUDA_CALL(cudaEventRecord(handle_, thread_stream)); }

void Event::await() const { ONECU_CUDA_CALL(cudaStreamWaitEvent(thread_stream, handle_, 0)); }

}  // namespace onecu
