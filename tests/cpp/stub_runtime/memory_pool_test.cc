// The GPU memory pool on a stand-in for the CUDA runtime, so that its rules for streams, devices
// and captures are checked without a card. "GPU" memory is host memory here.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <set>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/memory.h"

namespace {

struct StubGraph {
  unsigned long long id = 0;
  std::vector<std::function<void()>> destructors;  // Of its user objects.
  std::vector<const void*> copy_sources;

  void destroy() {
    for (const auto& destructor : destructors) destructor();
    destructors.clear();
  }
};

std::atomic<unsigned long long> next_id{100};
thread_local const unsigned long long per_thread_stream_id = next_id++;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
int current_device = 0;
int stream_queries = 0;
StubGraph* capturing = nullptr;
std::function<void()> latest_destructor;
std::set<void*> allocated;

cudaError_t allocate(void** data, size_t bytes) {
  if (capturing != nullptr && capture_mode != cudaStreamCaptureModeRelaxed) {
    return cudaErrorStreamCaptureUnsupported;
  }
  allocated.insert(*data = std::malloc(bytes));
  return cudaSuccess;
}

// The memory is kept, so that no address comes twice.
cudaError_t release(void* data) {
  allocated.erase(data);
  return capturing != nullptr ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** data, size_t bytes) { return allocate(data, bytes); }
cudaError_t cudaMallocHost(void** data, size_t bytes) { return allocate(data, bytes); }
cudaError_t cudaFree(void* data) { return release(data); }
cudaError_t cudaFreeHost(void* data) { return release(data); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "refused by the stand-in"; }

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  ++stream_queries;
  *id = stream == cudaStreamPerThread ? per_thread_stream_id : reinterpret_cast<uintptr_t>(stream);
  return capturing != nullptr ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t*, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t*) {
  *status = capturing != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (capturing != nullptr && id != nullptr) *id = capturing->id;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t*, void* data, cudaHostFn_t destroy, unsigned,
                                 unsigned) {
  latest_destructor = [=] { destroy(data); };
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  capturing->destructors.push_back(latest_destructor);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void*, const void* from, size_t, cudaMemcpyKind, cudaStream_t) {
  if (capturing != nullptr) capturing->copy_sources.push_back(from);
  return cudaSuccess;
}

}  // extern "C"

namespace onecu {

void require_usable(Device /*device*/) {}

namespace {

// The address of a block that is given back at once.
void* scratch(size_t bytes) { return Buffer(bytes, Memory::kCuda).data(); }

void* scratch_on(StreamHandle stream, size_t bytes) {
  const StreamScope scope(stream);
  return scratch(bytes);
}

StubGraph capture(const std::function<void()>& work) {
  StubGraph graph;
  graph.id = next_id++;
  capturing = &graph;
  {
    const StreamScope scope(cudaStreamPerThread);
    EXPECT_NO_THROW(work());
  }
  capturing = nullptr;
  return graph;
}

// Blocks that nobody can use again make the pool free every idle block that it may.
void outgrow_the_pool() {
  static int device = 1;
  for (int i = 0; i < 8; ++i) {
    current_device = ++device;
    scratch(size_t{64} << 20);
  }
  current_device = 0;
}

TEST(MemoryPool, ThreadsOnTheirPerThreadStreamsShareNoBlock) {
  void* const own = scratch_on(cudaStreamPerThread, 1000);
  std::thread([&] { EXPECT_NE(scratch_on(cudaStreamPerThread, 1000), own); }).join();
  EXPECT_EQ(scratch_on(cudaStreamPerThread, 1000), own);
}

TEST(MemoryPool, DevicesShareNoBlock) {
  void* const first = scratch(5000);
  current_device = 1;
  EXPECT_NE(scratch(5000), first);
  current_device = 0;
  EXPECT_EQ(scratch(5000), first);
}

TEST(MemoryPool, AScopeAsksForItsStreamOnce) {
  const StreamScope scope(cudaStreamPerThread);
  const int before = stream_queries;
  for (int i = 0; i < 20; ++i) scratch(1000);
  EXPECT_EQ(stream_queries, before + 1);
}

TEST(MemoryPool, AGraphKeepsItsBlocksUntilItIsDestroyed) {
  void* const eager = scratch_on(cudaStreamPerThread, 20000);
  void* captured = nullptr;
  StubGraph graph = capture([&] {
    captured = scratch(20000);
    EXPECT_EQ(scratch(20000), captured);
  });
  EXPECT_NE(captured, eager);
  EXPECT_EQ(graph.destructors.size(), 1U);
  outgrow_the_pool();
  EXPECT_EQ(allocated.count(eager), 0U);
  EXPECT_EQ(allocated.count(captured), 1U);
  EXPECT_NE(scratch_on(cudaStreamPerThread, 20000), captured);
  StubGraph second = capture([&] { EXPECT_NE(scratch(20000), captured); });

  graph.destroy();
  capture([&] { EXPECT_EQ(scratch(20000), captured); }).destroy();
  outgrow_the_pool();
  EXPECT_EQ(allocated.count(captured), 0U);
  second.destroy();
}

TEST(MemoryPool, AGraphKeepsTheHostBytesThatItCopies) {
  const Buffer target(sizeof(int), Memory::kCuda);
  int value = 0;
  StubGraph graph = capture([&] {
    for (value = 1; value <= 2; ++value) {
      copy_bytes_async(target.data(), Memory::kCuda, &value, Memory::kHost, sizeof value);
    }
    EXPECT_THROW(copy_bytes_async(&value, Memory::kHost, target.data(), Memory::kCuda, 4), Error);
  });
  *static_cast<int*>(Buffer(sizeof(int), Memory::kPinned).data()) = 7;
  ASSERT_EQ(graph.copy_sources.size(), 2U);
  EXPECT_EQ(*static_cast<const int*>(graph.copy_sources[0]), 1);
  EXPECT_EQ(*static_cast<const int*>(graph.copy_sources[1]), 2);
  graph.destroy();
}

}  // namespace
}  // namespace onecu
