#pragma once

#include <string>

#include "layers/parameter_set.h"
#include "layers/parameters.h"
#include "ops/linear.h"
#include "ops/sum.h"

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

  // Writes the parameters' gradients, and returns that of `x`, the forward pass's input.
  Tensor backward(const Tensor& x, const Tensor& dy) const {
    linear_backward_weight(x, dy, weight_gradient);
    sum_into(bias_gradient, dy.reshape({dy.elements() / out_features(), out_features()}), 0);
    return linear_backward_input(dy, weight);
  }

  void list_parameters(ParameterList& list, const std::string& name) {
    list.add(name + ".weight", weight, weight_gradient);
    list.add(name + ".bias", bias, bias_gradient);
  }

  Tensor weight;
  Tensor bias;
  Tensor weight_gradient;  // Both come from a ParameterSet.
  Tensor bias_gradient;
};

}  // namespace onecu
