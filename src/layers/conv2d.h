#pragma once

#include <string>

#include "layers/batch_norm2d.h"
#include "layers/parameter_set.h"
#include "layers/parameters.h"
#include "ops/conv2d.h"
#include "ops/fill.h"

namespace onecu {

// torch.nn.Conv2d, without dilation or groups.
class Conv2d {
 public:
  // Reads NAME.weight as `filters`, [out, in, height, width], and NAME.bias if there is one.
  Conv2d(const Weights& weights, const std::string& name, Device device, const Shape& filters,
         const Sliding& how = {})
      : weight(load_parameter(weights, name + ".weight", filters, device)), sliding(how) {
    if (weights.contains(name + ".bias")) {
      bias = load_parameter(weights, name + ".bias", {filters[0]}, device);
    }
  }

  Tensor forward(const Tensor& x, Activation then = Activation::kNone) const {
    return conv2d(x, weight, bias, sliding, then);
  }

  // For inference: one layer equal to this one followed by `norm` with its running statistics.
  Conv2d fused_with(const BatchNorm2d& norm) const {
    const int64_t out = weight.size(0);
    const Affine folded = fold_batch_norm({weight.reshape({out, weight.elements() / out}),
                                           bias.defined() ? bias : zeros({out}, weight.device())},
                                          norm.parameters);
    Conv2d fused = *this;
    fused.weight = folded.weight.reshape(weight.shape());
    fused.bias = folded.bias;
    return fused;
  }

  // All that a network's first layer needs of its backward pass.
  void backward_parameters(const Tensor& x, const Tensor& dy) const {
    conv2d_backward_weight(x, dy, sliding, weight_gradient);
    if (bias.defined()) conv2d_backward_bias(dy, bias_gradient);
  }

  // Writes the parameters' gradients, and returns that of `x`, the forward pass's input. `dy` is
  // the gradient before any activation.
  Tensor backward(const Tensor& x, const Tensor& dy) const {
    backward_parameters(x, dy);
    return conv2d_backward_input(x.shape(), weight, dy, sliding);
  }

  void list_parameters(ParameterList& list, const std::string& name) {
    list.add(name + ".weight", weight, weight_gradient);
    if (bias.defined()) list.add(name + ".bias", bias, bias_gradient);
  }

  Tensor weight;
  Tensor bias;             // May be undefined.
  Tensor weight_gradient;  // Both come from a ParameterSet.
  Tensor bias_gradient;
  Sliding sliding;
};

}  // namespace onecu
