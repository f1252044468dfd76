// A multilayer perceptron: Linear layers fc1, fc2, ... with a ReLU between each two.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "layers/linear.h"
#include "ops/training/unscaled_dropout.h"

namespace onecu {

// The inputs, then the outputs of each layer.
using MlpWidths = std::vector<int64_t>;

// The shares of the layers' inputs that training zeroes. It does not rescale the rest; inference
// multiplies by the share that was kept.
struct MlpDropout {
  float input = 0;
  float hidden = 0;

  float before(size_t layer) const { return layer == 0 ? input : hidden; }
};

class Mlp {
 public:
  // What a training pass keeps for the backward one.
  struct Pass {
    std::vector<Tensor> inputs;  // Each layer's, after dropout.
    Tensor output;
  };

  // Reads fcN.weight [out, in] and fcN.bias.
  Mlp(const Weights& weights, const MlpWidths& widths, Device device, MlpDropout dropout = {});

  // "fc1" for layer 0.
  static std::string layer_name(size_t layer) { return concat("fc", layer + 1); }

  const MlpWidths& widths() const { return widths_; }
  const std::vector<Linear>& layers() const { return layers_; }
  Device device() const { return layers_[0].weight.device(); }

  // Inference, from [rows, inputs] to [rows, outputs].
  Tensor predict(const Tensor& x) const;
  // The sum over all rows and outputs of (prediction - target)^2. Waits for the device.
  double squared_error(const Tensor& x, const Tensor& targets) const;

  // The dropout of each layer's input in the training pass that `key` stands for.
  std::vector<DropoutMask> dropout_masks(RandomKey key, int64_t first_row) const;
  Pass forward(const Tensor& x, const std::vector<DropoutMask>& dropout_masks) const;
  // Writes the gradients from the last layer to the first, and calls `queued` after each layer's.
  void backward(const Pass& pass, Tensor gradient,
                const std::function<void(size_t layer)>& queued) const;

  void list_parameters(ParameterList& list);

 private:
  MlpWidths widths_;
  MlpDropout dropout_;
  std::vector<Linear> layers_;

  Tensor apply(size_t layer, const Tensor& x) const;
};

// Throws unless there are at least two widths, each from 1 to kMaxWidth.
void require_mlp_widths(const MlpWidths& widths);

}  // namespace onecu
