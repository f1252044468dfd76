#include "core/memory.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "core/cuda_check.h"
#include "core/stream.h"

namespace onecu {

struct MemoryBlock {
  void* data = nullptr;
  size_t bytes = 0;
  Memory memory = Memory::kHost;
  StreamHandle stream = nullptr;
  std::atomic<int> references{0};
};

namespace {

constexpr size_t kSmallestBlock = 512;
constexpr size_t kAlwaysPooledBytes = size_t{64} << 20;

// Sizes come in eight steps to each doubling, so that ragged batches share blocks.
size_t block_size_for(size_t bytes) {
  size_t step = kSmallestBlock;
  while (step * 16 < bytes) step *= 2;
  return std::max<size_t>(1, (bytes + step - 1) / step) * step;
}

// Returns null when the memory has run out.
void* system_allocate(size_t bytes, Memory memory) {
  void* data = nullptr;
  if (memory == Memory::kHost) return posix_memalign(&data, 64, bytes) == 0 ? data : nullptr;
  require_usable(Device::kCuda);
#if ONECU_WITH_CUDA
  const cudaError_t status =
      memory == Memory::kCuda ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check_cuda(status, "allocating memory");
#endif
  return data;
}

void system_free(const MemoryBlock& block) {
  if (block.memory == Memory::kHost) free(block.data);
  if (block.memory == Memory::kPinned) ONECU_CUDA_CALL(cudaFreeHost(block.data));
  if (block.memory == Memory::kCuda) ONECU_CUDA_CALL(cudaFree(block.data));
}

class MemoryPool {
 public:
  MemoryBlock* take(size_t wanted, Memory memory) {
    const size_t bytes = block_size_for(wanted);
    StreamHandle stream = memory == Memory::kCuda ? current_stream() : nullptr;
    const std::lock_guard<std::mutex> lock(mutex_);
    MemoryBlock* block = reuse(bytes, stream);
    if (block == nullptr) block = allocate(bytes, memory, stream);
    used_bytes_ += block->bytes;
    peak_used_bytes_ = std::max(peak_used_bytes_, used_bytes_);
    block->references = 1;
    return block;
  }

  void give_back(MemoryBlock* block) {
    const std::lock_guard<std::mutex> lock(mutex_);
    used_bytes_ -= block->bytes;
    idle_.push_back(block);
  }

  void hold(StreamHandle stream) {
    const std::lock_guard<std::mutex> lock(mutex_);
    held_.insert(stream);
  }

  void release(StreamHandle stream) {
    const std::lock_guard<std::mutex> lock(mutex_);
    held_.erase(stream);
  }

  MemoryStats stats() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return stats_;
  }

 private:
  // The smallest idle block that fits and is less than twice too large.
  MemoryBlock* reuse(size_t bytes, StreamHandle stream) {
    auto best = idle_.end();
    for (auto it = idle_.begin(); it != idle_.end(); ++it) {
      const size_t size = (*it)->bytes;
      const bool fits = (*it)->stream == stream && size >= bytes && size < 2 * bytes;
      if (fits && (best == idle_.end() || size < (*best)->bytes)) best = it;
    }
    if (best == idle_.end()) return nullptr;
    MemoryBlock* block = *best;
    idle_.erase(best);
    return block;
  }

  // The pool holds at most twice what was ever in use at once, however the sizes vary.
  MemoryBlock* allocate(size_t bytes, Memory memory, StreamHandle stream) {
    const size_t limit = 2 * std::max(peak_used_bytes_, used_bytes_ + bytes) + kAlwaysPooledBytes;
    const bool recording = held_.count(stream) != 0;  // cudaFree would spoil the recording.
    if (!recording) free_idle_blocks_above(limit - bytes);
    auto block = std::make_unique<MemoryBlock>();
    block->data = system_allocate(bytes, memory);
    if (block->data == nullptr && !recording) {
      free_idle_blocks_above(0);
      block->data = system_allocate(bytes, memory);
    }
    require(block->data != nullptr, "out of ", memory == Memory::kCuda ? "GPU" : "host",
            " memory: could not get ", bytes, " bytes");
    block->bytes = bytes;
    block->memory = memory;
    block->stream = stream;
    ++stats_.system_allocations;
    stats_.reserved_bytes += bytes;
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
    return block.release();
  }

  // Longest idle first.
  void free_idle_blocks_above(size_t reserved_bytes) {
    for (auto it = idle_.begin(); it != idle_.end() && stats_.reserved_bytes > reserved_bytes;) {
      if (held_.count((*it)->stream) != 0) {
        ++it;
        continue;
      }
      const std::unique_ptr<MemoryBlock> block(*it);
      it = idle_.erase(it);
      stats_.reserved_bytes -= block->bytes;
      system_free(*block);
    }
  }

  std::mutex mutex_;
  std::vector<MemoryBlock*> idle_;
  std::set<StreamHandle> held_;
  size_t used_bytes_ = 0;
  size_t peak_used_bytes_ = 0;
  MemoryStats stats_;
};

// Never destroyed: a static Tensor may outlive any static pool, and the CUDA context too.
MemoryPool& pool_for(Memory memory) {
  static auto* const pools = new MemoryPool[3];
  return pools[static_cast<int>(memory)];
}

}  // namespace

MemoryStats memory_stats(Memory memory) { return pool_for(memory).stats(); }

void hold_stream_memory(StreamHandle stream) { pool_for(Memory::kCuda).hold(stream); }

void release_stream_memory(StreamHandle stream) { pool_for(Memory::kCuda).release(stream); }

Buffer::Buffer(size_t bytes, Memory memory) : block_(pool_for(memory).take(bytes, memory)) {}

Buffer::Buffer(const Buffer& other) : block_(other.block_) {
  if (block_ != nullptr) ++block_->references;
}

Buffer::~Buffer() {
  if (block_ != nullptr && --block_->references == 0) pool_for(block_->memory).give_back(block_);
}

void* Buffer::data() const { return block_ != nullptr ? block_->data : nullptr; }

void copy_bytes_async(void* to, Memory to_memory, const void* from, Memory from_memory,
                      size_t bytes) {
  if (bytes == 0) return;
  if (to_memory != Memory::kCuda && from_memory != Memory::kCuda) {
    std::memmove(to, from, bytes);
  } else {
    ONECU_CUDA_CALL(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, current_stream()));
  }
}

}  // namespace onecu
