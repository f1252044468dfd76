// The mean of each window of images [batch, channels, height, width], as
// torch.nn.functional.avg_pool2d. Padding counts as zeros, and what hangs over it does not count.
#pragma once

#include "ops/max_pool2d.h"

namespace onecu {

// The result has the shape that max_pool2d_shape gives.
Tensor avg_pool2d(const Tensor& x, const Pooling& pooling);

Tensor avg_pool2d_backward(const Shape& input, const Tensor& dy, const Pooling& pooling);

}  // namespace onecu
