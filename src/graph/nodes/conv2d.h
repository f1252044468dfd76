#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "graph/images.h"
#include "layers/conv2d.h"

namespace onecu {

class Conv2dOp : public Op {
 public:
  explicit Conv2dOp(Conv2d conv) : layer(std::move(conv)) {}

  const char* kind() const override { return "conv2d"; }

  ValueType output_type(const std::vector<ValueType>& inputs) const override {
    const Shape image = one_image(kind(), one_for_each_sample(inputs[0]));
    return {inputs[0].rows, conv2d_shape(image, layer.weight.shape(), layer.sliding).removed(0)};
  }

  void list_parameters(ParameterList& list, const std::string& name) override {
    layer.list_parameters(list, name);
  }

  Operand forward(const Call& call) const override { return layer.forward(call[0]); }

  Differentiable forward_training(const TrainingCall& call) const override {
    const Tensor x = call[0];
    const bool needs_dx = call.needs_input_gradient;
    const bool has_bias_gradient = layer.bias.defined() && !call.bias_is_cancelled;
    const auto backward = [this, x, needs_dx,
                           has_bias_gradient](const Operand& gradient) -> Gradients {
      const Tensor dy = gradient.plain();
      conv2d_backward_weight(x, dy, layer.sliding, layer.weight_gradient);
      if (has_bias_gradient) conv2d_backward_bias(dy, layer.bias_gradient);
      if (!needs_dx) return {};
      return {conv2d_backward_input(x.shape(), layer.weight, dy, layer.sliding)};
    };
    return {layer.forward(x), backward};
  }

  Conv2d layer;
};

enum class ConvBias { kLearned, kNone };

// torch.nn.Conv2d, without dilation or groups. A stored layer has a bias if its weights hold one.
inline Value conv2d(const Scope& scope, Value x, int64_t out, Size2d kernel,
                    const Sliding& sliding = {}, ConvBias bias = ConvBias::kLearned) {
  const int64_t in = one_image("conv2d", one_for_each_sample(x.type()))[1];
  const Shape filters{out, in, kernel.height, kernel.width};
  const Scope::Blank weight{"weight", filters, 0};
  const auto weights = bias == ConvBias::kLearned ? scope.weights_or({weight, {"bias", {out}, 0}})
                                                  : scope.weights_or({weight});
  const Conv2d layer(*weights, scope.path(), x.device(), filters, sliding);
  return Graph::apply(std::make_shared<Conv2dOp>(layer), {x}, scope.path());
}

}  // namespace onecu
