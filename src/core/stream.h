// CUDA streams and events that free themselves. GPU ops are queued on the calling thread's
// current stream.
#pragma once

#include <cstdint>
#include <memory>

#include "core/device.h"

struct CUstream_st;
struct CUevent_st;

namespace onecu {

using StreamHandle = CUstream_st*;

// The default stream unless a StreamScope is open.
StreamHandle current_stream();

// What tells one queue of GPU work from another. A handle cannot: cudaStreamPerThread is another
// stream in each thread, and a new stream may get the handle of one that still has work.
struct StreamKey {
  int device = 0;
  uint64_t stream = 0;   // cudaStreamGetId's answer, or within a capture the handle.
  uint64_t capture = 0;  // The capture's id plus 1, or 0 unless the stream is being captured.

  bool operator==(const StreamKey& other) const {
    return stream == other.stream && capture == other.capture && device == other.device;
  }
};

// It asks the driver once for each StreamScope, so begin a capture before the scope's first op.
const StreamKey& current_stream_key();

// Expires once the graph that captures the current stream, and each executable made from it, is
// gone.
std::weak_ptr<void> watch_capturing_graph();

// Throws if the current stream is being captured. `action` is what a graph cannot do.
void require_no_capture(const char* action);

// Waits for the work queued on the current stream. CPU ops are finished when they return.
void synchronize(Device device);

// Waits for every stream: cudaDeviceSynchronize.
void synchronize_all(Device device);

class StreamScope {
 public:
  explicit StreamScope(StreamHandle stream);
  ~StreamScope();
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;

 private:
  StreamHandle previous_;
};

// A stream that does not wait for the default one.
class Stream {
 public:
  Stream();
  ~Stream();  // NOLINT(performance-trivially-destructible): only without CUDA.
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  StreamHandle handle() const { return handle_; }

 private:
  StreamHandle handle_ = nullptr;
};

// Orders the work of two streams without stopping the host.
class Event {
 public:
  Event();
  ~Event();  // NOLINT(performance-trivially-destructible): only without CUDA.
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  // Marks the work queued so far on the current stream.
  void record();
  // Makes the current stream wait for the marked work, if any.
  void await() const;

 private:
  CUevent_st* handle_ = nullptr;
};

}  // namespace onecu
