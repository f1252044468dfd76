#pragma once

#include "core/tensor.h"

namespace onecu {

// Adds a last dimension of `classes`. A label outside them gives a row of zeros.
Tensor one_hot(const IndexTensor& labels, int64_t classes);

}  // namespace onecu
