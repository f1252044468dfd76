// Ops on groups, which are runs of `size` consecutive rows, such as the neighbours of one centre.
#pragma once

#include <cstdint>

#include "core/tensor.h"

namespace onecu {

// From [groups * size, channels] to [groups, channels]. A NaN wins.
Tensor group_max(const Tensor& x, int64_t size);
Tensor group_sum(const Tensor& x, int64_t size);

struct GroupMaxima {
  Tensor values;
  IndexTensor places;  // Of each maximum's first row in its group.
};

GroupMaxima group_argmax(const Tensor& x, int64_t size);
Tensor group_max_backward(const IndexTensor& places, const Tensor& dy, int64_t size);

// The first `count` rows of each group.
Tensor first_rows_of_groups(const Tensor& x, int64_t size, int64_t count);

// Makes a group of each row. This and group_sum are each other's backward pass.
Tensor repeat_rows(const Tensor& x, int64_t size);

}  // namespace onecu
