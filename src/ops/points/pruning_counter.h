// Measures how much of the pooled layers' work is left out. Pruning changes no result, so nothing
// else can tell whether it happens.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace onecu {

// While it lives, it counts the work of every PointMlp that this thread runs, pruned or not. The
// unit is the product of one point with one channel of the last layer. Do not record a CUDA graph
// meanwhile.
class PruningCounter {
 public:
  PruningCounter();
  ~PruningCounter();
  PruningCounter(const PruningCounter&) = delete;
  PruningCounter& operator=(const PruningCounter&) = delete;

  // 1 - (the products that were made) / (those that the dense kernels make). It waits for the GPU.
  double share_left_out() const;

  // The rest is for PointMlp. This thread's newest counter, or null.
  static PruningCounter* current();
  // Counts a pass, of which `made` products are known to the host.
  void add_pass(int64_t dense, int64_t made) { dense_ += dense, made_ += made; }
  // Where the GPU adds the other products that it makes.
  unsigned long long* device_count();

 private:
  PruningCounter* previous_;
  int64_t dense_ = 0, made_ = 0;
  TensorOf<unsigned long long> made_on_device_;
};

}  // namespace onecu
