#pragma once

#include <string>

#include "layers/parameters.h"
#include "ops/linear.h"

namespace onecu {

// torch.nn.Linear.
class Linear {
 public:
  // Reads NAME.weight and NAME.bias, and checks them against the widths that are given.
  Linear(const Weights& weights, const std::string& name, Device device, int64_t in = kAnyWidth,
         int64_t out = kAnyWidth);

  int64_t in_features() const { return weight.size(1); }
  int64_t out_features() const { return weight.size(0); }

  // [..., in] to [..., out].
  Tensor forward(const Tensor& x) const { return linear(x, {weight, bias}); }

  Tensor weight;
  Tensor bias;
};

}  // namespace onecu
