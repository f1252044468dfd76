#pragma once

#include <string>

#include "layers/linear.h"
#include "ops/transpose.h"

namespace onecu {

// torch.nn.Conv1d with a kernel of size 1, which is a Linear applied to each point.
class Conv1d : private Linear {
 public:
  using Linear::bias;
  using Linear::bias_gradient;
  using Linear::in_features;
  using Linear::Linear;
  using Linear::out_features;
  using Linear::weight;
  using Linear::weight_gradient;

  // Takes a ragged batch's [points, in], or PyTorch's [batch, in, points].
  Tensor forward(const Tensor& x) const {
    return x.rank() == 3 ? conv1d(x, {weight, bias}) : Linear::forward(x);
  }

  Tensor backward(const Tensor& x, const Tensor& dy) const {
    if (x.rank() != 3) return Linear::backward(x, dy);
    return transpose(Linear::backward(transpose(x), transpose(dy)));
  }

  void list_parameters(ParameterList& list, const std::string& name) {
    list.add(name + ".weight", weight, weight_gradient, weight.shape().inserted(-1, 1));
    list.add(name + ".bias", bias, bias_gradient);
  }
};

}  // namespace onecu
