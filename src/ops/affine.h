#pragma once

#include "core/tensor.h"

namespace onecu {

// y = weight x + bias.
struct Affine {
  Tensor weight;  // [out, in]
  Tensor bias;    // [out]

  int64_t in() const { return weight.size(1); }
  int64_t out() const { return weight.size(0); }

  // Throws, in the name of `op`, unless this can be applied to such an input.
  void require_input(const char* op, int64_t channels, Device device) const {
    require(weight.rank() == 2 && bias.shape() == Shape{out()}, op, ": weight ", weight.shape(),
            " and bias ", bias.shape(), " are not [out, in] and [out]");
    require(channels == in(), op, ": input has ", channels, " channels, weight expects ", in());
    require(weight.device() == device && bias.device() == device, op, ": input is on ",
            to_string(device), " and the parameters are not");
  }
};

}  // namespace onecu
