#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor.h"

namespace onecu {

// One cloud in its caller's memory, as contiguous rows.
struct CloudInMemory {
  const void* values;
  int64_t rows;
  bool is_double;
};

// All the clouds' points as one [rows, channels] in `memory`, which is on the host. It copies on
// every thread, since one is several times slower than the GPU's work on the result.
Tensor join_clouds(const std::vector<CloudInMemory>& clouds, int64_t channels, Memory memory);

}  // namespace onecu
