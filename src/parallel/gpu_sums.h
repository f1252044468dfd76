// Sums of GPU tensors over all ranks. They run on a stream of their own, each as soon as its values
// are complete, and so beside the rest of a backward pass.
//
// Only the mark that says "complete" is ever recorded in a graph. So ranks need not agree on when
// to record or replay, which depends on the sizes of their own clouds.
#pragma once

#include <map>
#include <memory>

#include "core/tensor.h"

namespace onecu {

// This class goes through pinned host memory and MPI, which serves any number of ranks on a card.
class GpuSums {
 public:
  GpuSums() = default;
  virtual ~GpuSums() = default;
  GpuSums(const GpuSums&) = delete;
  GpuSums& operator=(const GpuSums&) = delete;

  void mark_complete(int slot);
  // The current stream waits for the sum, which waits only for the slot's latest mark.
  void sum(int slot, const Tensor& values);

 private:
  virtual void queue_sum(const Tensor& values);

  std::map<int, std::shared_ptr<CUevent_st>> marks_;
  Stream stream_;
  Event done_;
  Tensor staging_;
};

// Every rank must call it, and have a card of its own. It exists where NCCL was found.
std::unique_ptr<GpuSums> make_nccl_sums(int rank, int count);

}  // namespace onecu
