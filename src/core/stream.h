// CUDA streams and events that free themselves. GPU ops are queued on the calling thread's
// current stream.
#pragma once

#include "core/device.h"

struct CUstream_st;
struct CUevent_st;

namespace onecu {

using StreamHandle = CUstream_st*;

// The default stream unless a StreamScope is open.
StreamHandle current_stream();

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
