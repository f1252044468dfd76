#pragma once

#include <string>
#include <vector>

#include "layers/parameters.h"
#include "ops/batch_norm.h"

namespace onecu {

// torch.nn.BatchNorm1d, with its running statistics.
class BatchNorm1d {
 public:
  BatchNorm1d(const Weights& weights, const std::string& name, Device device,
              int64_t channels = kAnyWidth);

  static std::vector<std::string> tensor_names(const std::string& name) {
    return {name + ".weight", name + ".bias", name + ".running_mean", name + ".running_var"};
  }

  // [rows, channels] or [batch, channels, points].
  Tensor forward(const Tensor& x) const { return batch_norm(x, parameters); }

  BatchNormParameters parameters;
};

}  // namespace onecu
