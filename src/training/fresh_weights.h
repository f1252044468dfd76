// Weights to start training from, drawn as PyTorch's modules draw theirs.
#pragma once

#include <cstdint>
#include <string>

#include "core/random.h"
#include "core/weights.h"

namespace onecu {

class FreshWeights : public MemoryWeights {
 public:
  explicit FreshWeights(RandomKey key) : key_(key) {}

  // For a Linear or a Conv1d: weight and bias are uniform within 1 / sqrt(in).
  void add_linear(const std::string& name, int64_t in, int64_t out);
  void add_batch_norm(const std::string& name, int64_t width);

 private:
  RandomKey key_;
  uint64_t draws_ = 0;
};

}  // namespace onecu
