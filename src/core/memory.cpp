#include "core/memory.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "core/cuda_check.h"
#include "core/stream.h"

namespace onecu {

struct MemoryBlock {
  void* data = nullptr;
  size_t bytes = 0;
  Memory memory = Memory::kHost;
  StreamKey stream;           // That it was last taken on.
  std::weak_ptr<void> graph;  // Lives while a CUDA graph has the block's address.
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

// Whether work on `stream` may have an idle block without waiting for anything.
bool may_serve(const MemoryBlock& block, const StreamKey& stream) {
  if (block.memory != Memory::kCuda) return block.graph.expired();
  if (block.stream == stream) return true;
  // A capture cannot free blocks, so it takes over those of the graphs that are gone.
  return stream.capture != 0 && block.stream.capture != 0 && block.stream.device == stream.device &&
         block.graph.expired();
}

#if ONECU_WITH_CUDA
// While it lives, this thread may allocate although a stream is being captured in CUDA's default
// mode, as by PyTorch.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { ONECU_CUDA_CALL(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  ~RelaxedCaptureMode() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};
#endif

// Returns null when the memory has run out.
void* system_allocate(size_t bytes, Memory memory) {
  void* data = nullptr;
  if (memory == Memory::kHost) return posix_memalign(&data, 64, bytes) == 0 ? data : nullptr;
#if ONECU_WITH_CUDA
  const RelaxedCaptureMode relaxed;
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
    const StreamKey stream = memory == Memory::kHost ? StreamKey() : current_stream_key();
    const std::weak_ptr<void> graph =
        stream.capture != 0 ? watch_capturing_graph() : std::weak_ptr<void>();
    const std::lock_guard<std::mutex> lock(mutex_);
    MemoryBlock* block = reuse(bytes, stream);
    if (block == nullptr) block = allocate(bytes, memory, stream);
    stats_.used_bytes += block->bytes;
    peak_used_bytes_ = std::max(peak_used_bytes_, stats_.used_bytes);
    block->stream = stream;
    block->graph = graph;
    block->references = 1;
    return block;
  }

  void give_back(MemoryBlock* block) {
    const std::lock_guard<std::mutex> lock(mutex_);
    stats_.used_bytes -= block->bytes;
    idle_.push_back(block);
  }

  MemoryStats stats() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return stats_;
  }

  std::mutex& mutex() { return mutex_; }

 private:
  // The smallest idle block that fits and is less than twice too large.
  MemoryBlock* reuse(size_t bytes, const StreamKey& stream) {
    auto best = idle_.end();
    for (auto it = idle_.begin(); it != idle_.end(); ++it) {
      const size_t size = (*it)->bytes;
      const bool fits = size >= bytes && size < 2 * bytes && may_serve(**it, stream);
      if (fits && (best == idle_.end() || size < (*best)->bytes)) best = it;
    }
    if (best == idle_.end()) return nullptr;
    MemoryBlock* block = *best;
    idle_.erase(best);
    return block;
  }

  // Besides what live graphs hold, the pool holds at most twice what was ever in use at once,
  // however the sizes vary. Other streams may be at work on their blocks, so those count half.
  MemoryBlock* allocate(size_t bytes, Memory memory, const StreamKey& stream) {
    size_t limit = 2 * std::max(peak_used_bytes_, stats_.used_bytes + bytes) + kAlwaysPooledBytes;
    for (const MemoryBlock* idle : idle_) {
      if (!idle->graph.expired()) {
        limit += idle->bytes;
      } else if (!may_serve(*idle, stream)) {
        limit += idle->bytes / 2;
      }
    }
    const bool capturing = stream.capture != 0;  // cudaFree would spoil the capture.
    if (!capturing) free_idle_blocks_above(limit - bytes);
    auto block = std::make_unique<MemoryBlock>();
    block->data = system_allocate(bytes, memory);
    if (block->data == nullptr && !capturing) {
      free_idle_blocks_above(0);
      block->data = system_allocate(bytes, memory);
    }
    require(block->data != nullptr, "out of ", memory == Memory::kCuda ? "GPU" : "host",
            " memory: could not get ", bytes, " bytes");
    block->bytes = bytes;
    block->memory = memory;
    ++stats_.system_allocations;
    stats_.reserved_bytes += bytes;
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
    return block.release();
  }

  // Longest idle first.
  void free_idle_blocks_above(size_t reserved_bytes) {
    for (auto it = idle_.begin(); it != idle_.end() && stats_.reserved_bytes > reserved_bytes;) {
      if (!(*it)->graph.expired()) {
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
  size_t peak_used_bytes_ = 0;
  MemoryStats stats_;
};

constexpr Memory kMemories[] = {Memory::kHost, Memory::kPinned, Memory::kCuda};

// Never destroyed: a static Tensor may outlive any static pool, and the CUDA context too.
MemoryPool& pool_for(Memory memory) {
  static auto* const pools = new MemoryPool[3];
  return pools[static_cast<int>(memory)];
}

void lock_pools() {
  for (const Memory memory : kMemories) pool_for(memory).mutex().lock();
}

void unlock_pools() {
  for (const Memory memory : kMemories) pool_for(memory).mutex().unlock();
}

// A child of fork must not inherit a pool that another thread is changing.
[[gnu::unused]] const int kPoolForkHandlers =
    pthread_atfork(lock_pools, unlock_pools, unlock_pools);

}  // namespace

MemoryStats memory_stats(Memory memory) { return pool_for(memory).stats(); }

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
  if (bytes == 0 || to == from) return;
  if (to_memory != Memory::kCuda && from_memory != Memory::kCuda) {
    std::memmove(to, from, bytes);
    return;
  }
  if (to_memory == Memory::kHost) require_no_capture("returns its result to the host");
  // A graph reads the source at each replay, long after the caller has let go of it.
  Buffer kept;
  if (from_memory == Memory::kHost && current_stream_key().capture != 0) {
    kept = Buffer(bytes, Memory::kPinned);
    std::memcpy(kept.data(), from, bytes);
  }
  ONECU_CUDA_CALL(cudaMemcpyAsync(to, kept.data() != nullptr ? kept.data() : from, bytes,
                                  cudaMemcpyDefault, current_stream()));
}

}  // namespace onecu
