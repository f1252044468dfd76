// Random tensors. The same key gives the same values on every back end.
#pragma once

#include "core/random.h"
#include "core/tensor.h"

namespace onecu {

// Between -bound and bound.
Tensor uniform(const Shape& shape, float bound, RandomKey key, Device device);

// torch.nn.init's xavier_uniform_ and kaiming_uniform_, for a weight [out, in, ...].
Tensor xavier_uniform(const Shape& shape, RandomKey key, Device device);
Tensor kaiming_uniform(const Shape& shape, RandomKey key, Device device);

}  // namespace onecu
