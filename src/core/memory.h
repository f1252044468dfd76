// Pooled memory. A released block is kept for the next request of about its size, so a warm loop
// asks the system for nothing. A GPU block is reused only on the stream that it was taken on,
// which makes it safe to release while kernels that use it are still queued. A block that is taken
// while its stream is being captured belongs to that CUDA graph for as long as the graph lives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/device.h"
#include "core/stream.h"

namespace onecu {

// Pinned memory is host memory that the GPU copies from at full speed, without the host's help.
enum class Memory { kHost, kPinned, kCuda };

inline Memory memory_on(Device device) {
  return device == Device::kCuda ? Memory::kCuda : Memory::kHost;
}

// The host memory to fill with data that is bound for `device`.
inline Memory staging_for(Device device) {
  return device == Device::kCuda ? Memory::kPinned : Memory::kHost;
}

struct MemoryStats {
  size_t reserved_bytes = 0;  // In use or pooled.
  size_t peak_reserved_bytes = 0;
  size_t used_bytes = 0;
  int64_t system_allocations = 0;
};

MemoryStats memory_stats(Memory memory);

struct MemoryBlock;

// A counted reference to a pooled block, aligned to at least 64 bytes.
class Buffer {
 public:
  Buffer() = default;
  Buffer(size_t bytes, Memory memory);
  Buffer(const Buffer& other);
  Buffer(Buffer&& other) noexcept { std::swap(block_, other.block_); }
  Buffer& operator=(Buffer other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Buffer();

  void* data() const;

 private:
  MemoryBlock* block_ = nullptr;
};

// Queues a copy on the current stream. Pinned memory must stay alive and untouched, and a host
// destination unread, until that stream has been synchronised. A graph that captures a copy from
// other host memory keeps the bytes as they are now.
void copy_bytes_async(void* to, Memory to_memory, const void* from, Memory from_memory,
                      size_t bytes);

}  // namespace onecu
