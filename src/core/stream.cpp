#include "core/stream.h"

#include "core/cuda_check.h"

namespace onecu {
namespace {

thread_local StreamHandle thread_stream = nullptr;
thread_local int thread_scopes = 0;
thread_local StreamKey thread_key;
thread_local bool thread_key_is_known = false;

#if ONECU_WITH_CUDA
void update_thread_key() {
  require_usable(Device::kCuda);
  int device = 0;
  ONECU_CUDA_CALL(cudaGetDevice(&device));
  if (thread_key_is_known && device == thread_key.device) return;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  ONECU_CUDA_CALL(cudaStreamGetCaptureInfo(thread_stream, &status, &id));
  if (status == cudaStreamCaptureStatusNone) {
    // A stream that is being captured refuses this call.
    ONECU_CUDA_CALL(cudaStreamGetId(thread_stream, &id));
    thread_key = {device, id, 0};
  } else {
    thread_key = {device, reinterpret_cast<uintptr_t>(thread_stream), id + 1};
  }
  thread_key_is_known = true;
}

// The graph owns a copy of `token`, which CUDA deletes on a thread of its own.
void give_to_capturing_graph(const std::shared_ptr<void>& token) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  ONECU_CUDA_CALL(cudaStreamGetCaptureInfo(thread_stream, &status, nullptr, &graph));
  require(status == cudaStreamCaptureStatusActive, "the capture of this CUDA graph has failed");
  const cudaHostFn_t release = [](void* copy) { delete static_cast<std::shared_ptr<void>*>(copy); };
  cudaUserObject_t owner = nullptr;
  ONECU_CUDA_CALL(cudaUserObjectCreate(&owner, new std::shared_ptr<void>(token), release, 1,
                                       cudaUserObjectNoDestructorSync));
  ONECU_CUDA_CALL(cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove));
}
#else
void update_thread_key() { require_usable(Device::kCuda); }
#endif

}  // namespace

StreamHandle current_stream() { return thread_stream; }

const StreamKey& current_stream_key() {
  // Outside a scope nothing marks a change of device.
  if (!thread_key_is_known || thread_scopes == 0) update_thread_key();
  return thread_key;
}

std::weak_ptr<void> watch_capturing_graph() {
  thread_local uint64_t watched_capture = 0;
  thread_local std::weak_ptr<void> watched_graph;
  const uint64_t capture = current_stream_key().capture;
  if (capture != watched_capture) {
    const std::shared_ptr<void> token = std::make_shared<char>();
    ONECU_CUDA_ONLY(give_to_capturing_graph(token));
    watched_graph = token;
    watched_capture = capture;
  }
  return watched_graph;
}

void require_no_capture(const char* action) {
  require(current_stream_key().capture == 0, "a CUDA graph cannot capture a call that ", action);
}

void synchronize(Device device) {
  if (device == Device::kCpu) return;
  require_no_capture("waits for the GPU");
  ONECU_CUDA_CALL(cudaStreamSynchronize(thread_stream));
}

void synchronize_all(Device device) {
  if (device == Device::kCuda) ONECU_CUDA_CALL(cudaDeviceSynchronize());
}

StreamScope::StreamScope(StreamHandle stream) : previous_(thread_stream) {
  thread_stream = stream;
  thread_key_is_known = false;
  ++thread_scopes;
}

StreamScope::~StreamScope() {
  thread_stream = previous_;
  thread_key_is_known = false;
  --thread_scopes;
}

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
