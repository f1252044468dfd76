#pragma once

#include <string>

#include "layers/parameter_set.h"
#include "layers/parameters.h"
#include "ops/prelu.h"

namespace onecu {

// torch.nn.PReLU(channels).
class Prelu {
 public:
  Prelu(const Weights& weights, const std::string& name, Device device, int64_t channels)
      : slopes_(load_parameter(weights, name + ".weight", {channels}, device)) {}

  Tensor forward(const Tensor& x) const { return prelu(x, slopes_); }
  Tensor backward(const Tensor& x, const Tensor& dy) const {
    return prelu_backward(x, slopes_, dy, gradient_);
  }

  void list_parameters(ParameterList& list, const std::string& name) {
    list.add(name + ".weight", slopes_, gradient_);
  }

 private:
  Tensor slopes_;
  Tensor gradient_;
};

}  // namespace onecu
