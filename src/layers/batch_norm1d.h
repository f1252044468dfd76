#pragma once

#include <string>
#include <vector>

#include "layers/parameter_set.h"
#include "layers/parameters.h"
#include "ops/batch_norm.h"
#include "ops/batch_norm_training.h"

namespace onecu {

// torch.nn.BatchNorm1d.
class BatchNorm1d {
 public:
  BatchNorm1d(const Weights& weights, const std::string& name, Device device,
              int64_t channels = kAnyWidth);

  static std::vector<std::string> tensor_names(const std::string& name) {
    return {name + ".weight", name + ".bias", name + ".running_mean", name + ".running_var"};
  }

  // [rows, channels] or [batch, channels, points].
  Tensor forward(const Tensor& x) const { return batch_norm(x, parameters); }

  // With the batch's statistics, which also go into the running ones.
  NormalizedBatch forward_training(const Tensor& x, Activation then = Activation::kNone) const {
    return batch_norm_training(x, parameters, then);
  }

  // Writes the parameters' gradients, and returns that of the input.
  Tensor backward(const NormalizedBatch& forward, const Tensor& dy) const {
    return batch_norm_backward(forward, dy, parameters, gradients);
  }

  void list_parameters(ParameterList& list, const std::string& name) {
    const std::vector<std::string> names = tensor_names(name);
    list.add(names[0], parameters.weight, gradients.weight);
    list.add(names[1], parameters.bias, gradients.bias);
    list.add_statistic(names[2], parameters.running_mean);
    list.add_statistic(names[3], parameters.running_var);
  }

  BatchNormParameters parameters;
  BatchNormGradients gradients;  // From a ParameterSet.
};

}  // namespace onecu
