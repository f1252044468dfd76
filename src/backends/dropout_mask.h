// Dropout as Hinton first described it: values are zeroed, and the rest keep their size.
#pragma once

#include <cstdint>

#include "core/random.h"

namespace onecu {

struct DropoutMask {
  float probability = 0;
  RandomKey key{0};
  // The number of the first row in a larger batch, so that a part of it is treated like the whole.
  int64_t first_row = 0;

  ONECU_HOST_DEVICE bool drops(int64_t row, int64_t column, int64_t columns) const {
    return key.uniform((first_row + row) * columns + column) < probability;
  }
};

}  // namespace onecu
